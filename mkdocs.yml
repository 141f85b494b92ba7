site_name: rlcore
site_dir: build/manual
strict: true
theme: {name: readthedocs, highlightjs: false, navigation_depth: 3}
exclude_docs: |
  *.py
  __pycache__/
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
hooks: [docs/fill_reference.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Start:
      - getting-started.md
      - guide.md
      - does-not-learn.md
      - from-rllib.md
  - Your task:
      - environments.md
      - jax-environments.md
      - atari.md
      - several-agents.md
      - sets.md
      - goals.md
      - budgets.md
      - serving.md
      - curricula.md
      - from-logs.md
      - offline-data.md
      - models.md
      - units.md
  - Algorithms:
      - algorithms/ppo.md
      - algorithms/impala.md
      - algorithms/appo.md
      - algorithms/dqn.md
      - algorithms/apex.md
      - algorithms/r2d2.md
      - algorithms/pqn.md
      - algorithms/sac.md
      - algorithms/bc.md
      - algorithms/marwil.md
      - algorithms/iql.md
  - Runs:
      - seeds.md
      - callbacks.md
      - trackers.md
      - tune.md
      - optuna.md
      - checkpoints.md
      - fine-tuning.md
      - export.md
      - clusters.md
      - performance.md
  - Extending:
      - writing-an-algorithm.md
      - writing-an-add-on.md
      - writing-a-backend.md
      - writing-a-tool.md
      - pure-steps.md
      - architecture.md
  - Look up:
      - settings.md
      - reference.md
      - glossary.md

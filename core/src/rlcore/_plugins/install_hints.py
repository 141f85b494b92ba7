"""How to add a missing part of rlcore, for error messages."""

import shlex

_FOLDERS = {
    ("algorithm", "impala"): "algos-impala",
    ("algorithm", "ppo"): "algos-ppo",
    ("algorithm", "dqn"): "algos-apex",
    ("algorithm", "apex"): "algos-apex",
    ("algorithm", "sac"): "algos-sac",
    ("algorithm", "td3"): "algos-sac",
    ("algorithm", "bc"): "algos-bc",
    ("command", "record"): "algos-bc[minari]",
    ("backend", "torch"): "rl-torch",
    **{("backend", name): "rl-tf[tensorflow]" for name in ("tf", "tf2", "tfe")},
}


def _hint(path: str) -> str:
    # By path, because a bare name would make pip look on PyPI.
    return f" Add it from rlcore's checkout: pip install {shlex.quote(path)}"


def extra_hint(extra: str) -> str:
    """A sentence, after a space, that says how to install one of the core's extras."""
    return _hint(f"./core[{extra}]")


def plugin_hint(kind: str, name: str) -> str:
    """The same for the plugin of ours that offers this name, or "" when none does."""
    folder = _FOLDERS.get((kind, name.lower()))
    return _hint(f"./plugins/{folder}") if folder else ""

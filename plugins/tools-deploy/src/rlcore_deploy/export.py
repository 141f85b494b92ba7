"""`rlcore export`."""

from pathlib import Path
from typing import Annotated

import typer

from rlcore import ConfigError, RunError, load_policy
from rlcore.api import parse_assignments
from rlcore.tools import RunFolder, explained, output_file, refuse_idle

Folder = Annotated[
    Path, typer.Argument(metavar="DIR", help="A run folder, a checkpoint in it, or RUN/best.")
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting; dotted keys and YAML values."),
]
Trust = Annotated[
    bool, typer.Option("--trust", help="Let the checkpoint import the modules that it names.")
]
PolicyId = Annotated[str | None, typer.Option("--policy", metavar="ID", help="One of several.")]


def export(
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    set_: Set = None,
    trust: Trust = False,
    policy: PolicyId = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Also rate any action: see action_logp.")
    ] = False,
) -> None:
    """Write a saved policy as ONNX.

    The file holds its greedy step, with the preprocessing and the memory.

    \b
    Example:
      rlcore export runs/first --out policy.onnx
    """
    from rlcore_deploy.onnx_policy import policy_model, signature

    saved, out = RunFolder(folder).policy(policy), out.expanduser()
    config = parse_assignments("--set", set_ or (), nest=True)
    models = saved.config.get("model"), config.get("model")
    if any(isinstance(model, dict) and model.get("custom_model") for model in models):
        raise ConfigError(
            f"The policy in {saved.path} has a custom model, and rlcore export takes only the "
            "built-in networks and network parts. Serve it with rlcore.load_policy."
        )
    # Convolutions would load the framework that trained them.
    loaded = load_policy(saved.path, config | {"framework": "numpy"}, trust=trust, policy_id=policy)
    refuse_idle(loaded.settings, config, [])
    model = policy_model(loaded, saved.may_meet_masks, probabilities)
    with output_file(out, ".onnx") as partial, explained(RunError, f"Could not write {out}"):
        partial.write_bytes(model.SerializeToString())
    print(f"The policy of {saved.path} is in {out}", *signature(model), sep="\n  ")

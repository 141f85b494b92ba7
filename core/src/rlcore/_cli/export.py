"""`rlcore export`."""

from pathlib import Path
from typing import Annotated

import typer

from rlcore._base.errors import ConfigError, RunError, explained
from rlcore._base.files import output_file
from rlcore._base.nests import get_dotted
from rlcore._cli import options
from rlcore._cli.idle_settings import refuse_idle
from rlcore._config.experiment import parse_assignments
from rlcore._format.checkpoint import open_checkpoint
from rlcore._plugins.host import require_package
from rlcore._policy.architecture import Architecture
from rlcore._training.loading import load_run


def export(
    folder: options.Folder,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    set_: options.Set = None,
    trust: options.Trust = False,
    policy: options.PolicyId = None,
) -> None:
    """Write a saved policy as ONNX.

    The file holds its greedy step, with the preprocessing and the memory.

    \b
    Example:
      rlcore export runs/first --out policy.onnx
    """
    require_package("onnx", "./core[export]", "rlcore export")
    from rlcore._extras.onnx_policy import policy_model, signature

    checkpoint, out = open_checkpoint(folder).of(policy), out.expanduser()
    config = parse_assignments("--set", set_ or (), nest=True)
    if any(
        get_dotted(layer, "model.custom_model") for layer in (checkpoint.data["config"], config)
    ):
        raise ConfigError(
            f"The policy in {checkpoint.folder} has a custom model, and rlcore export takes only "
            "the built-in networks. Serve it with rlcore.load_policy."
        )
    # Not through a policy, which would load the framework for convolutions.
    architecture = Architecture(load_run(checkpoint, config, trust).policy, checkpoint.spaces())
    refuse_idle(architecture.settings, config, [])
    masks = get_dotted(checkpoint.data, "trainer.source.masks") is not False
    model = policy_model(architecture, architecture.checked(checkpoint.arrays("weights")), masks)
    with output_file(out, ".onnx") as partial, explained(RunError, f"Could not write {out}"):
        partial.write_bytes(model.SerializeToString())
    print(f"The policy of {checkpoint.folder} is in {out}", *signature(model), sep="\n  ")

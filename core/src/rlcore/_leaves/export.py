"""`rlcore export`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from rlcore._cli import options
from rlcore._errors import ConfigError, RunError
from rlcore._leaves.output_file import output_file


def export(
    folder: options.Folder,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    set_: options.Set = None,
    trust: options.Trust = False,
) -> None:
    """Write a saved policy's greedy step as ONNX, with its preprocessing and memory inside."""
    if find_spec("onnx") is None:
        raise ConfigError("rlcore export needs onnx: pip install './core[export]'")
    from rlcore._checkpoints.files import open_checkpoint
    from rlcore._checkpoints.loaded_policy import saved_architecture
    from rlcore._leaves.onnx_policy import policy_model
    from rlcore._settings.experiment import parse_assignments
    from rlcore._settings.layers import get_dotted

    checkpoint, out = open_checkpoint(folder), out.expanduser()
    config = parse_assignments("--set", set_ or (), nest=True)
    if any(
        get_dotted(layer, "model.custom_model") for layer in (checkpoint.data["config"], config)
    ):
        raise ConfigError(
            f"The policy in {checkpoint.folder} has a custom model, and rlcore export takes only "
            "the built-in networks. Serve it with rlcore.load_policy."
        )
    architecture = saved_architecture(checkpoint, config, trust)
    model = policy_model(architecture, architecture.checked(checkpoint.arrays("weights")))
    with output_file(out, ".onnx") as partial:
        try:
            partial.write_bytes(model.SerializeToString())
        except OSError as error:
            raise RunError(f"Could not write {out}: {error.strerror}.") from None

    from onnx.helper import tensor_dtype_to_np_dtype

    print(f"The policy of {checkpoint.folder} is in {out}")
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            tensor = value.type.tensor_type
            shape = ", ".join(str(size.dim_param or size.dim_value) for size in tensor.shape.dim)
            print(
                f"  {role:<6} {value.name}: {tensor_dtype_to_np_dtype(tensor.elem_type)}[{shape}]"
            )

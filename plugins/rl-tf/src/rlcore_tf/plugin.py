"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_backends() -> dict[str, str]:
    return {
        "tf": "rlcore_tf.backend:TfBackend",
        "tf2": "rlcore_tf.backend:TfBackend",
        "tfe": "rlcore_tf.backend:EagerTfBackend",
    }

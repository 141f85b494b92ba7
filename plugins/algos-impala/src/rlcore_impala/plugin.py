"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_algorithms() -> dict[str, str]:
    return {"IMPALA": "rlcore_impala.algorithm:IMPALA", "APPO": "rlcore_impala.appo:APPO"}

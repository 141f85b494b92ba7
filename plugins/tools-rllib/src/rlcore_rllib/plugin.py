"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_dialects() -> dict[str, str]:
    return {"rllib": "rlcore_rllib.dialect:RLlib"}

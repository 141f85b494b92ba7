"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_sources() -> dict[str, str]:
    return {"pettingzoo": "rlcore_pettingzoo.source:GameSource"}

"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_addons() -> dict[str, str]:
    return {"hindsight": "rlcore_hindsight.addon:Hindsight"}

"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_algorithms() -> dict[str, str]:
    return {
        "BC": "rlcore_bc.algorithm:BC",
        "MARWIL": "rlcore_bc.marwil:MARWIL",
        "IQL": "rlcore_bc.offline.iql:IQL",
        "TD3BC": "rlcore_bc.offline.td3bc:TD3BC",
    }


@hookimpl
def rlcore_addons() -> dict[str, str]:
    return {"logs": "rlcore_bc.addon:Logs"}


@hookimpl
def rlcore_commands() -> dict[str, str]:
    return {
        "record": "rlcore_bc.record:record",
        "estimate": "rlcore_bc.estimating.command:estimate",
    }

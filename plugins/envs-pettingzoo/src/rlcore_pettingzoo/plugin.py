"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_sources() -> dict[str, str]:
    return {"pettingzoo": "rlcore_pettingzoo.source:GameSource"}


@hookimpl
def rlcore_extensions() -> dict[str, str]:
    return {"evaluate.opponent": "rlcore_pettingzoo.opponent_flag:opponent"}


@hookimpl
def rlcore_dialects() -> dict[str, str]:
    return {"policy-tuples": "rlcore_pettingzoo.policy_tuples:PolicyTuples"}

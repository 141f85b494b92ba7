"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_algorithms() -> dict[str, str]:
    with_replay = {name: f"rlcore_apex.algorithm:{name}" for name in ("DQN", "APEX", "R2D2")}
    return with_replay | {"PQN": "rlcore_apex.pqn:PQN"}

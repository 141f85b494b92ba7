"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_commands() -> dict[str, str]:
    return {"export": "rlcore_deploy.export:export"}


@hookimpl
def rlcore_extensions() -> dict[str, str]:
    return {"evaluate.video": "rlcore_deploy.video_flag:video"}

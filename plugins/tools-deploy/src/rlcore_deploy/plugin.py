"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_commands() -> dict[str, str]:
    return {"export": "rlcore_deploy.export:export", "serve": "rlcore_deploy.serving.command:serve"}


@hookimpl
def rlcore_environments() -> dict[str, str]:
    return {"external": "rlcore_deploy.external.env:External"}


@hookimpl
def rlcore_sources() -> dict[str, str]:
    return {"rlcore_deploy": "rlcore_deploy.external.source:ExternalSource"}


@hookimpl
def rlcore_extensions() -> dict[str, str]:
    return {"evaluate.video": "rlcore_deploy.video_flag:video"}

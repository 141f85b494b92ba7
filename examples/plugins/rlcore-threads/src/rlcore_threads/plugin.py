"""The entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_worker_sets() -> dict[str, str]:
    return {"threads": "rlcore_threads.worker_set:ThreadWorkerSet"}

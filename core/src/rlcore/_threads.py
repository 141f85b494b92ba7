"""How many compute threads the learner takes."""

import os
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from rlcore._settings.base import Settings

_CGROUP = Path("/sys/fs/cgroup")
_WORTH_SHARING = 2.5e7
"""Multiplications in a layer below which a second thread costs more than it saves."""


def allowed_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """The allowed cores, within a container's quota and any OMP_NUM_THREADS."""
    cores = allowed_cores()
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        # There may be no such file, and "max" or -1 stands for no limit.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((_CGROUP / x).read_text() for x in names).split())
            cores = min(cores, -(-quota // period)) if quota > 0 else cores
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit)) if limit.isdigit() and int(limit) else cores


def learner_threads(settings: Settings, needs_framework: bool) -> int:
    if settings.num_learner_threads:
        return settings.num_learner_threads
    model = settings.model
    widest = max([*model.fcnet_hiddens, 2 * model.lstm_cell_size * model.use_lstm])
    if not needs_framework and widest**2 * settings.train_batch_size < _WORTH_SHARING:
        return 1
    return max(usable_cores() - settings.num_workers, 1)


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def numpy_threads(count: int) -> AbstractContextManager[Any]:
    """Limit NumPy's matrix products to `count` threads."""
    limit: AbstractContextManager[Any] = _controller().limit(limits=count)
    return limit

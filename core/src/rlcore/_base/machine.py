"""This machine's memory, cores and processor."""

import ctypes
import os
import platform
import re
import time
from contextlib import AbstractContextManager, suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from rlcore._base.errors import ConfigError

PROCESS_BYTES = 80e6
"""The least that an actor's process takes."""
_ALWAYS_FITS = 2**26
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_BLOCK, _MOST_KEPT = 2**26, 2**28
_CGROUP = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
_MEMORY_FILES = (
    (_CGROUP, "memory.max", "memory.current", "inactive_file"),
    (_CGROUP / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def available_bytes() -> int:
    """The memory that is free or can be freed, within the limits of this process and its groups."""
    import psutil

    available = int(psutil.virtual_memory().available)
    for (root, limit, used, cached), group in product(_MEMORY_FILES, _memory_groups()):
        # There may be no such file, and "max" stands for no limit.
        with suppress(OSError, ValueError, KeyError):
            folder = root / group
            room = int(Path(folder, limit).read_text()) - int(Path(folder, used).read_text())
            stats = dict(map(str.split, Path(folder, "memory.stat").read_text().splitlines()))
            available = min(available, room + int(stats[cached]))
    if hasattr(process := psutil.Process(), "rlimit"):  # `ulimit -v` and `ulimit -d`.
        held = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_DATA, held.data)):
            if (most := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                available = min(available, most - size)
    return max(available, 0)


def _memory_groups() -> set[Path]:
    """A container's limit is at the root. Slurm's and systemd's are on the way to this process."""
    groups = {Path()}
    with suppress(OSError):
        for name in re.findall(r"(?m)^\d+:(?:memory)?:/(.*)", _OWN_GROUPS.read_text()):
            groups |= {Path(name), *Path(name).parents}
    return groups


def used_bytes() -> int:
    """Of this process."""
    import psutil

    return int(psutil.Process().memory_info().rss)


def gigabytes(count: float) -> str:
    return f"{min(count, 1e30) / 1e9:,.1f} GB"


def check_memory(needed: float, what: str, lower: str) -> None:
    """`lower` names the settings that decide the size of `what`."""
    if needed > _ALWAYS_FITS and needed > (room := available_bytes()):
        raise ConfigError(
            f"{what} would need about {gigabytes(needed)} of memory, and {gigabytes(room)} are "
            f"available. Lower {lower}."
        )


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


def others_seconds() -> float:
    """The CPU time that other processes have had on the allowed cores, from some fixed origin."""
    import psutil

    cores = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
    ours = [times for index, times in enumerate(cores) if index in allowed]
    return sum(x.user + x.system + getattr(x, "nice", 0.0) for x in ours) - time.process_time()


@cache
def cpu_features() -> frozenset[str]:
    """The processor's maker and flags as Linux names them, such as "avx2". Elsewhere, none.

    "bfloat16" is added where any of them is for such products.
    """
    found: set[str] = set()
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
        found.update(
            *map(str.split, re.findall(r"(?m)^(?:vendor_id|flags|Features)\s*:(.*)", text))
        )
    return frozenset(found | {"bfloat16"} if found & {"avx512_bf16", "amx_bf16", "bf16"} else found)


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def numpy_threads(count: int) -> AbstractContextManager[Any]:
    """Limit NumPy's matrix products to `count` threads."""
    limit: AbstractContextManager[Any] = _controller().limit(limits=count)
    return limit


@cache
def keep_freed_memory() -> None:
    """glibc gives large blocks back to the system, which clears each page again on its next use.

    That takes a fifth of a convolutional network's update. The user's own limits stand.
    """
    given = os.environ.get("GLIBC_TUNABLES", "") + " ".join(os.environ)
    is_tuned = "malloc." in given or "MALLOC_TRIM_" in given or "MALLOC_MMAP_" in given
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        mallopt = ctypes.CDLL(None).mallopt
        # Setting either stops glibc from raising the other by itself, so it is both or neither.
        if mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK):
            mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)

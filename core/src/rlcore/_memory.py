"""Refuse what cannot fit in memory, before it is allocated."""

from contextlib import suppress
from pathlib import Path

from rlcore._errors import ConfigError

PROCESS_BYTES = 80e6
"""The least that an actor's process takes."""
_ALWAYS_FITS = 2**26
_CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    (
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ),
)


def available_bytes() -> int:
    """The memory that is free or can be freed, within a container's limit."""
    import psutil

    available = int(psutil.virtual_memory().available)
    for folder, limit, used, cache in _CGROUPS:
        # There may be no such file, and "max" stands for no limit.
        with suppress(OSError, ValueError, KeyError):
            room = int(Path(folder, limit).read_text()) - int(Path(folder, used).read_text())
            stats = dict(map(str.split, Path(folder, "memory.stat").read_text().splitlines()))
            available = min(available, room + int(stats[cache]))
    return available


def used_bytes() -> int:
    """Of this process."""
    import psutil

    return int(psutil.Process().memory_info().rss)


def gigabytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"


def check_memory(needed: float, what: str, lower: str) -> None:
    """`lower` names the settings that decide the size of `what`."""
    if needed > _ALWAYS_FITS and needed > (room := available_bytes()):
        raise ConfigError(
            f"{what} would need about {gigabytes(needed)} of memory, and {gigabytes(room)} are "
            f"available. Lower {lower}."
        )

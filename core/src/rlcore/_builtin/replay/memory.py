"""Refuse replay that cannot fit in memory.

It is checked twice. The spaces give the least that a step can take, before anything is sampled.
The first steps then show how well images really share frames and compress.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rlcore import ConfigError
from rlcore._builtin.replay.images import ImageFormat
from rlcore._builtin.replay.settings import ReplaySettings
from rlcore.api import Spaces

MEASURE_AFTER = 2000
"""Steps after which their real size is checked."""
_BEST_COMPRESSION = 16
_BOOKKEEPING_BYTES = 16


class Footprint(NamedTuple):
    """One shard, and the machine that it is on."""

    host: str
    available: int
    capacity: int
    size: int = 0
    bytes_per_step: float = 0


def least_bytes_per_step(settings: ReplaySettings, spaces: Spaces) -> float:
    total: float = _BOOKKEEPING_BYTES + spaces.actions.size * spaces.actions.dtype.itemsize
    for leaf in spaces.observations.leaves:
        if len(leaf.shape) < 2:
            total += 2 * leaf.stored_bytes
            continue
        form = ImageFormat(leaf.shape, leaf.dtype, settings.compress_observations)
        # At best the planes are a stack that gains one a step. Each is referred to twice.
        total += form.plane_bytes / (_BEST_COMPRESSION if form.compressed else 1) + 16 * form.planes
    return total


def worker_bytes(settings: ReplaySettings, spaces: Spaces) -> float:
    """About the least memory that a remote worker takes for itself."""
    heavy = settings.model.custom_model is not None or spaces.observations.convolved
    return 300e6 if heavy else 80e6


def check_fit(
    settings: ReplaySettings,
    shards: Sequence[Footprint],
    least_per_step: float = 0,
    for_workers: float = 0,
) -> None:
    """Each machine must have room for the rest of its shards' steps, and `for_workers` bytes."""
    by_host = defaultdict(list)
    for shard in shards:
        by_host[shard.host].append(shard)
    per_step = max(least_per_step, *(shard.bytes_per_step for shard in shards))
    for host, here in by_host.items():
        steps = sum(shard.capacity for shard in here)
        room = min(s.available for s in here) + per_step * sum(s.size for s in here)
        if steps * per_step + for_workers <= room:
            continue
        need = f"Replay needs about {steps * per_step / 1e9:,.1f} GB"
        need += f" ({steps:,} steps of {per_step:,.0f} bytes)"
        fixes = ["Lower buffer_size"]
        if for_workers:
            need += f" and the workers about {for_workers / 1e9:,.1f} GB"
            fixes[0] += " or num_workers"
        if per_step > 1000 and not settings.compress_observations:
            fixes.append("or for images turn compress_observations on")
        raise ConfigError(
            f"{need}, but {host} has {room / 1e9:,.1f} GB of memory available. "
            f"{', '.join(fixes)}. {settings.smaller_run}".strip()
        )

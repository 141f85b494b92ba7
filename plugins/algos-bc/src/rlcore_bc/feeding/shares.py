"""Which episodes are held out, and which each worker trains on."""

from dataclasses import dataclass

import numpy as np

from rlcore.api import Array


@dataclass(frozen=True)
class Share:
    """Whole episodes, of which the first and the last may also be in a neighbour's share."""

    episodes: Array
    own: range
    """The steps that are this share's alone, as positions in its episodes laid end to end."""


def hold_out(count: int, fraction: float) -> tuple[Array, Array]:
    """Training and validation episodes. The choice ignores the seed, so that runs compare."""
    order = np.random.default_rng(0).permutation(count)
    held = min(round(count * fraction), count - 1)
    return np.sort(order[held:]), np.sort(order[:held])


def share_of(episodes: Array, lengths: Array, index: int, count: int) -> Share:
    """Share `index` of `count`. Shares are consecutive, so each touches few files, and equal."""
    ends = np.cumsum(lengths[episodes])
    start, stop = (int(ends[-1]) * edge // count for edge in (index, index + 1))
    stop = max(stop, start + 1)
    first, last = np.searchsorted(ends, [start, stop - 1], side="right")
    offset = int(ends[first] - lengths[episodes[first]])
    return Share(episodes[first : last + 1], range(start - offset, stop - offset))

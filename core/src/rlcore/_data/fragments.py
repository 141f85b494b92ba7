"""Fragments: time-major columns [T, B, ...] with no Python object per step.

T + 1 rows:  `obs` (or `obs/<path>` for each leaf), `episode_start`, `previous`, recorded extras
T rows:      `actions`, `action_logp`, `rewards`, `terminated`, `truncated`, `valid`
`state/<i>`: the memory before rows 0, max_seq_len, 2 max_seq_len, ... up to T

After an episode's last step comes a row that is not `valid` and holds its last observation, and
then the next episode's start. A sequence may end early, in rows that are not `valid`. Either way
the row after a valid one holds its true next observation.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlcore._base.types import Array, Columns
from rlcore._data.observations import is_observation


class _Packed(NamedTuple):
    data: bytes
    shape: tuple[int, ...]
    dtype: str


def pack(fragment: Mapping[str, Array]) -> dict[str, Any]:
    """Compress the observation columns with LZ4."""
    import lz4.block

    return {
        key: _Packed(lz4.block.compress(np.ascontiguousarray(x).data), x.shape, x.dtype.str)
        if is_observation(key)
        else x
        for key, x in fragment.items()
    }


def _unpacked(column: _Packed) -> Array:
    import lz4.block

    data = lz4.block.decompress(column.data, return_bytearray=True)
    return np.frombuffer(data, column.dtype).reshape(column.shape)


def unpack(fragment: Mapping[str, Any]) -> Columns:
    """A new dict of plain arrays, whether or not `compress_observations` packed some."""
    return {key: _unpacked(x) if type(x) is _Packed else x for key, x in fragment.items()}


def as_floats(columns: Mapping[str, Array]) -> Columns:
    """Flags and float64 as float32, which is how networks and losses take them."""
    return {key: x.astype(np.float32) if x.dtype.char in "?d" else x for key, x in columns.items()}


def join(fragments: Sequence[Mapping[str, Any]]) -> Columns:
    """Put fragments side by side."""
    parts = [unpack(fragment) for fragment in fragments]
    if len(parts) == 1:
        return parts[0]
    return {key: np.concatenate([part[key] for part in parts], axis=1) for key in parts[0]}

"""A chunk: consecutive rows of one file. Every reader yields them, so memory stays bounded."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rlcore import ConfigError
from rlcore_bc.datasets.columns import Layout, Placer
from rlcore_bc.datasets.limits import MIB, check_depth, check_piece

Array = NDArray[Any]

CHUNK_BYTES = 4 * MIB
CHUNK_ROWS = 16_384
# A longer tuple is a column of steps, as `zip(*steps)` makes, and not a Tuple of columns.
_MOST_TUPLE_PARTS = 32


@dataclass(frozen=True)
class Chunk:
    scope: str
    """The file, or the part of one, that no episode reaches beyond."""
    layout: Layout
    columns: dict[str, Array]
    """The columns that the layout uses, all of one length."""
    locate: Callable[[int], str]
    """Where a row of the chunk is in the scope, such as "line 12"."""
    progress: float
    """How much of the file has been read, from 0 to 1."""
    notes: tuple[str, ...] = ()
    """What the reader passed over."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))


Chunks = Iterator[Callable[[], Chunk]]
"""A chunk is parsed only if it is called, before the next is drawn; a worker skips others'."""

Reader = Callable[[Placer], Chunks]


class Sliceable(Protocol):
    """An array, or something on disk that gives rows of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, rows: slice, /) -> Array: ...


@contextmanager
def damage_reported(where: str) -> Iterator[None]:
    """zipfile, NumPy, h5py, Arrow and Pillow each raise many kinds of error for a damaged file."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{where}: is damaged or cut off ({error}).") from None


def common_length(columns: Mapping[str, Sliceable], where: str) -> int:
    for name, column in columns.items():
        if not column.shape:
            raise ConfigError(f"{where}, column {name!r}: is one value, not a value a step.")
    (first, rows), *others = ((name, column.shape[0]) for name, column in columns.items())
    for name, length in others:
        if length != rows:
            hint = " If it ends with the observation after the last action, leave that one out."
            raise ConfigError(
                f"{where}: columns of unequal length: {name!r} has {length:,} rows and "
                f"{first!r} has {rows:,}.{hint if rows == length + 1 else ''}"
            )
    return rows


@dataclass(frozen=True)
class Rows:
    """Some consecutive rows of a column."""

    column: Sliceable
    start: int
    count: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count, *self.column.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.column.dtype

    def __getitem__(self, rows: slice) -> Array:
        return self.column[self.start + rows.start : self.start + rows.stop]


def slices(
    scope: str,
    layout: Layout,
    columns: Mapping[str, Sliceable],
    *,
    unit: str = "row",
    episode: tuple[int, int] = (0, 1),
) -> Chunks:
    """Cut columns into chunks. `episode` is (number, of how many) in a file of many scopes."""
    rows = common_length(columns, scope)
    row_bytes = sum(math.prod(c.shape[1:]) * c.dtype.itemsize for c in columns.values())
    check_piece(row_bytes, f"{scope}, one step")
    step = min(CHUNK_ROWS, max(1, CHUNK_BYTES // max(1, row_bytes)))

    def read(start: int) -> Chunk:
        stop = min(rows, start + step)
        return Chunk(
            scope,
            layout,
            {name: column[start:stop] for name, column in columns.items()},
            lambda row: f"{unit} {start + row}",
            (episode[0] + stop / rows) / episode[1],
        )

    for start in range(0, rows, step):
        yield partial(read, start)


def flatten(columns: Mapping[Any, Any], where: str, prefix: str = "") -> dict[str, Any]:
    """Give the leaves of nested columns names like `obs/image`; a tuple's keys are 0, 1, ..."""
    check_depth(prefix.count("/"), where)
    flat: dict[str, Any] = {}
    for key, column in columns.items():
        name = f"{prefix}{key}"
        nest = _as_nest(column)
        flat |= {name: column} if nest is None else flatten(nest, where, name + "/")
    return flat


def _as_nest(column: Any) -> Mapping[Any, Any] | None:
    """Turn a column of nests, a nest a step, into a nest of columns."""
    if isinstance(column, Mapping):
        return column
    if not isinstance(column, list | tuple) or not column:
        return None
    if isinstance(column, tuple) and len(column) <= _MOST_TUPLE_PARTS and all(map(_size, column)):
        return dict(enumerate(column))
    first = column[0]
    if isinstance(first, Mapping) and all(
        isinstance(row, Mapping) and row.keys() == first.keys() for row in column
    ):
        return {key: [row[key] for row in column] for key in first}
    if _is_tuple(first) and all(
        isinstance(row, list | tuple) and len(row) == len(first) for row in column
    ):
        return {index: [row[index] for row in column] for index in range(len(first))}
    return None


def _is_tuple(row: Any) -> bool:
    """JSON writes a tuple as a list; it shows by its parts, which make no array together."""
    if not isinstance(row, list | tuple):
        return False
    return len(set(map(_size, row))) > 1 or any(isinstance(part, Mapping) for part in row)


def _size(value: Any) -> tuple[int, ...]:
    """The first axis, or () for one number."""
    is_sized = isinstance(value, list | tuple | Mapping)
    return (len(value),) if is_sized else getattr(value, "shape", ())[:1]


def to_array(values: Any, name: str, where: str) -> Array:
    """An array of what a list holds. The error names the row that does not fit."""
    try:
        return np.asarray(values)
    except ValueError:
        row = _odd_row(values)
        raise ConfigError(
            f"{where}, row {row}, column {name!r}: {str(values[row])[:80]} has another shape "
            "than the other rows, or is no array."
        ) from None


def _odd_row(values: Sequence[Any]) -> int:
    for row, value in enumerate(values):
        try:
            if np.shape(value) != np.shape(values[0]):
                return row
        except ValueError:
            return row
    return 0

"""A chunk: consecutive rows of one file. Every reader yields them, so memory stays bounded."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.columns import Layout, Placer
from rlcore_bc.datasets.endings import Ending
from rlcore_bc.datasets.limits import MIB, check_piece

CHUNK_BYTES = 4 * MIB
CHUNK_ROWS = 16_384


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
    following: Callable[[Array], dict[str, Array]] | None = None
    """Reads the observations after some rows, in rising order, under the observation's names."""
    ending: Ending | None = None
    """Of a scope that is one episode, where its format states it apart from the columns."""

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
    following: Callable[[str], Sliceable] | None = None,
    ending: Ending | None = None,
) -> Chunks:
    """Cut columns into chunks. `episode` is (number, of how many) in a file of many scopes.

    `following` opens a column of next observations, given the name of the observation's own.
    """
    rows = common_length(columns, scope)
    row_bytes = sum(math.prod(c.shape[1:]) * c.dtype.itemsize for c in columns.values())
    check_piece(row_bytes, f"{scope}, one step")
    step = min(CHUNK_ROWS, max(1, CHUNK_BYTES // max(1, row_bytes)))

    opened = following and cache(following)

    def read_following(start: int, picked: Array) -> dict[str, Array]:
        assert opened is not None
        found, span = {}, slice(start + int(picked[0]), start + int(picked[-1]) + 1)
        for name in (x for names in layout.observation.values() for x in names):
            if opened(name).shape == columns[name].shape:
                found[name] = opened(name)[span][picked - picked[0]]
        return found

    def read(start: int) -> Chunk:
        stop = min(rows, start + step)
        return Chunk(
            scope,
            layout,
            {name: column[start:stop] for name, column in columns.items()},
            lambda row: f"{unit} {start + row}",
            (episode[0] + stop / rows) / episode[1],
            following=partial(read_following, start) if following else None,
            ending=ending,
        )

    for start in range(0, rows, step):
        yield partial(read, start)

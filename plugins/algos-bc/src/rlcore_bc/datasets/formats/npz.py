"""NumPy's `.npz`, read a slice at a time. Pickled arrays are never opened."""

import math
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.chunks import (
    CHUNK_BYTES,
    Chunks,
    Rows,
    Sliceable,
    damage_reported,
    slices,
)
from rlcore_bc.datasets.columns import Layout, Placer
from rlcore_bc.datasets.endings import Ending
from rlcore_bc.datasets.formats.text import open_zip
from rlcore_bc.datasets.limits import check_piece


def read_npz(path: Path, placer: Placer) -> Chunks:
    with ExitStack() as stack:
        archive = stack.enter_context(open_zip(path))
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

        def column(name: str) -> _Column:
            where = f"{path}, column {name!r}"
            with damage_reported(where):
                stream = stack.enter_context(archive.open(members[name]))
                return _Column(stream, members[name].file_size, where)

        layout = placer.place(list(members), str(path))
        if {"obs", "acts", "indices"} <= members.keys() and not layout.episode:
            names = tuple(members.keys() - {"indices", "terminal"})
            layout = replace(layout, done=(), terminated=(), truncated=(), names=names)
            columns, is_over = {name: column(name) for name in layout.used}, None
            with suppress(KeyError, ConfigError):
                is_over = column("terminal")
            yield from _trajectories(str(path), layout, columns, column("indices"), is_over)
            return

        def following(name: str) -> Sliceable:
            return column(layout.following[name]) if name in layout.following else np.zeros(0)

        columns = {name: column(name) for name in layout.used}
        yield from slices(
            str(path), layout, columns, following=following if layout.following else None
        )


def _trajectories(
    label: str,
    layout: Layout,
    columns: Mapping[str, Sliceable],
    indices: "_Column",
    is_over: "_Column | None",
) -> Chunks:
    """The `imitation` library's layout: `indices` splits it, and `obs` has each episode's last.

    Its flag for an episode that `is_over` is set at a time limit too.
    """
    if len(indices.shape) != 1 or (indices.shape[0] and indices.dtype.kind not in "iu"):
        raise ConfigError(f"{label}, column 'indices': is not a list of whole numbers.")
    check_piece(indices.shape[0] * indices.dtype.itemsize, f"{label}, column 'indices'")
    steps = sum(columns[next(iter(layout.action.values()))[0]].shape[:1])
    bounds = [0, *indices[0 : indices.shape[0]].tolist(), steps]
    if bounds != sorted(bounds):
        raise ConfigError(f"{label}, column 'indices': must rise from 0 to at most {steps}.")
    episodes = len(bounds) - 1
    for name, column in columns.items():
        expected = steps + episodes * (name == "obs")
        if column.shape[:1] != (expected,):
            raise ConfigError(
                f"{label}: columns of unequal length: {name!r} has shape {column.shape}, and "
                f"the {episodes} episodes in 'indices' need {expected} rows."
            )
    flags = is_over[0:episodes] if is_over and is_over.shape == (episodes,) else np.ones(episodes)
    for number in range(episodes):
        start, count = bounds[number], bounds[number + 1] - bounds[number]
        own = {n: Rows(c, start + number * (n == "obs"), count) for n, c in columns.items()}
        scope = f"{label}, episode {number}"
        later = {n: replace(rows, start=rows.start + 1) for n, rows in own.items() if n == "obs"}
        yield from slices(
            *(scope, layout, own),
            unit="step",
            episode=(number, episodes),
            following=later.__getitem__ if layout.observation == {"": ("obs",)} else None,
            ending=Ending.UNSTATED if flags[number] else Ending.TRUNCATED,
        )


class _Column:
    """One `.npy` member of the archive."""

    def __init__(self, stream: IO[bytes], size: int, where: str) -> None:
        if np.lib.format.read_magic(stream) == (1, 0):
            header = np.lib.format.read_array_header_1_0(stream)
        else:
            header = np.lib.format.read_array_header_2_0(stream)
        self.shape, by_column, self.dtype = header
        if self.dtype.hasobject:
            raise ConfigError(
                f"{where}: holds pickled Python objects, which are never opened because they can "
                "run code. Save plain arrays; name the parts of a Dict like 'obs/image'."
            )
        self._stream, self._where, self._start = stream, where, stream.tell()
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        needed = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or needed > size - self._start:
            raise ConfigError(f"{where}: is cut off: too short for its shape {self.shape}.")
        self._whole: Array | None = None
        if by_column:
            check_piece(needed, f"{where}, which is in Fortran order")
            flat = np.frombuffer(stream.read(needed), self.dtype)
            self._whole = flat.reshape(self.shape, order="F")

    def __getitem__(self, rows: slice) -> Array:
        if self._whole is not None:
            return self._whole[rows]
        count = rows.stop - rows.start
        with damage_reported(f"{self._where}, from row {rows.start}"):
            # Rows are asked for in order. zipfile's own seek would read far larger blocks.
            while (gap := self._start + rows.start * self._row_bytes - self._stream.tell()) > 0:
                if not self._stream.read(min(gap, CHUNK_BYTES)):
                    break
            data = self._stream.read(count * self._row_bytes)
            return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])

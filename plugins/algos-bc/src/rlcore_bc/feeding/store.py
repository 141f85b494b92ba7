"""A worker's steps: in memory if they fit its allowance, else in a temporary file."""

import tempfile
from collections.abc import Iterator, Mapping
from io import FileIO
from itertools import pairwise

import numpy as np

from rlcore import RunError
from rlcore.api import Array


class StepStore:
    """Rows by position. Any row is one read away, so batches do not depend on where rows are kept.

    The file has no name, so it goes with the process however that ends. It is read rather than
    mapped, because mapped pages count as the process's memory, and Ray kills by that count.
    """

    def __init__(self, rows: int, memory_bytes: int) -> None:
        self._count, self._memory_bytes = rows, memory_bytes
        self._rows: Array = np.empty(0)
        self._file: FileIO | None = None

    @property
    def row_bytes(self) -> int:
        return self._rows.itemsize

    @property
    def on_disk(self) -> bool:
        return self._count * self._rows.itemsize > self._memory_bytes

    def put(self, positions: Array, columns: Mapping[str, Array]) -> None:
        """The first call fixes the columns, shapes and types. One that a later call lacks is 0."""
        if not self._rows.dtype.names:
            self._rows = np.empty(0, [(name, x.dtype, x.shape[1:]) for name, x in columns.items()])
            self._rows = np.empty(0 if self.on_disk else self._count, self._rows.dtype)
        rows = np.zeros(len(positions), self._rows.dtype)
        for name, values in columns.items():
            rows[name] = values
        if not self.on_disk:
            self._rows[positions] = rows
            return
        try:
            self._write(positions, rows)
        except OSError as error:
            raise RunError(
                f"A share of the input needs {self._count * rows.itemsize / 1e6:,.0f} MB in "
                f"{tempfile.gettempdir()} ({error.strerror}). Point TMPDIR at a larger disk, or "
                "raise input_memory_mb."
            ) from None

    def _write(self, positions: Array, rows: Array) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        for position, span in _spans(positions):
            self._file.seek(position * rows.itemsize)
            data = rows[span].view(np.uint8).data
            while data:
                data = data[self._file.write(data) :]

    def take(self, positions: Array) -> dict[str, Array]:
        """Columns of shape [*positions.shape, ...]."""
        if self._file is None:
            rows = self._rows.take(positions)
        else:
            rows = np.empty(positions.size, self._rows.dtype)
            for position, span in _spans(positions.ravel()):
                self._file.seek(position * rows.itemsize)
                self._file.readinto(rows[span].view(np.uint8).data)
            rows = rows.reshape(positions.shape)
        return {name: rows[name].copy() for name in rows.dtype.names or ()}

    def close(self) -> None:
        self._rows = np.empty(0)
        if self._file is not None:
            self._file.close()


def _spans(positions: Array) -> Iterator[tuple[int, slice]]:
    """Each stretch of consecutive positions: its first position, and where it is in `positions`."""
    edges = [0, *(np.flatnonzero(np.diff(positions) != 1) + 1).tolist(), len(positions)]
    for start, stop in pairwise(edges):
        yield int(positions[start]), slice(start, stop)

"""The trackers that every run folder has: result.jsonl, progress.csv and TensorBoard events."""

import csv
import itertools
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rlcore._base.files import replace_text
from rlcore._format import tensorboard
from rlcore._format.results import (
    RESULTS,
    flatten,
    keep_results,
    last_result,
    mapped,
    read_results,
    to_json,
)
from rlcore.interfaces.tracker import Tracker, TrackerContext

ALWAYS = ("jsonl", "csv", "tensorboard")
"""In this order, because the table is made from the lines."""
_FREE_ROWS, _ROWS_PER_RESULT = 500, 4
"""How many rows a table may rewrite for new columns: at first, and more for each result."""


class _File(Tracker):
    def __init__(self, context: TrackerContext, name: str) -> None:
        assert context.folder is not None
        self._file: Path = context.folder / name

    def _append(self, data: bytes) -> None:
        with self._file.open("ab") as stream:
            stream.write(data)


class JsonLines(_File):
    def __init__(self, context: TrackerContext) -> None:
        super().__init__(context, RESULTS)
        keep_results(self._file.parent, context.iteration)

    def log(self, results: Sequence[Mapping[str, Any]]) -> None:
        self._append("".join(f"{to_json(result)}\n" for result in results).encode())


def _cell(value: Any) -> Any:
    """A spreadsheet would run such text as a formula. result.jsonl has it unchanged."""
    is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else value


def _line(row: Iterable[Any]) -> str:
    # The writer quotes a carriage return only if its own line ends have one.
    text: str = csv.writer(SimpleNamespace(write=str)).writerow(map(_cell, row))
    return text.removesuffix("\r\n") + "\n"


class Table(_File):
    """A new column means writing it all again. Where they keep coming, it falls behind a while."""

    def __init__(self, context: TrackerContext) -> None:
        super().__init__(context, "progress.csv")
        self._columns: dict[str, None] = {}
        self._credit, self._is_behind = _FREE_ROWS, False
        if (self._file.parent / RESULTS).exists() and not self._cut_after_last():
            self._rewrite()

    def _cut_after_last(self) -> bool:
        """False unless the table holds the last result's row just as it would be written."""
        last = flatten(last_result(self._file.parent)[0] or {})
        with mapped(self._file) as data:
            header = data[: data.find(b"\n") + 1].decode(errors="replace").splitlines()
            columns = dict.fromkeys(next(csv.reader(header), ()))
            row = f"\n{_line(map(last.get, columns))}".encode()
            found = data.rfind(row) if last and last.keys() <= columns.keys() else -1
        if found >= 0:
            self._columns = columns
            os.truncate(self._file, found + len(row))
        return found >= 0

    def _rewrite(self) -> None:
        folder = self._file.parent
        for result in read_results(folder):
            self._columns |= dict.fromkeys(flatten(result))
        rows = (map(flatten(result).get, self._columns) for result in read_results(folder))
        replace_text(self._file, "".join(map(_line, itertools.chain([self._columns], rows))))
        self._is_behind = False

    def log(self, results: Sequence[Mapping[str, Any]]) -> None:
        rows = list(map(flatten, results))
        self._credit += _ROWS_PER_RESULT * len(rows)
        self._is_behind |= not all(row.keys() <= self._columns.keys() for row in rows)
        if not self._is_behind:
            self._append("".join(_line(map(row.get, self._columns)) for row in rows).encode())
        elif self._credit > 0:
            self._credit -= results[-1]["training_iteration"]
            self._rewrite()

    def close(self, failed: bool) -> None:
        if self._is_behind:
            with suppress(OSError):  # result.jsonl has it all, and a resume catches up.
                self._rewrite()


def numbers_of(result: Mapping[str, Any]) -> dict[str, float]:
    """A result's numbers by key, where nested keys are joined with "/"."""
    return {key: float(value) for key, value in flatten(result).items() if isinstance(value, Real)}


class TensorBoard(_File):
    def __init__(self, context: TrackerContext) -> None:
        super().__init__(context, f"events.out.tfevents.{time.time_ns() // 1000}.rlcore")
        self._append(tensorboard.header(context.timestep + 1))

    def log(self, results: Sequence[Mapping[str, Any]]) -> None:
        for result in results:
            self._append(tensorboard.scalars(result["timesteps_total"], numbers_of(result)))

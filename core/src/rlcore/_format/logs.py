"""A run's results on disk: result.jsonl, progress.csv and TensorBoard events."""

import csv
import json
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rlcore._base.files import replace_text
from rlcore._base.nests import leaves_of
from rlcore._format import tensorboard
from rlcore._plugins.references import name_of

RESULTS = "result.jsonl"


def read_results(folder: Path) -> Iterator[dict[str, Any]]:
    """The whole lines of a run's result.jsonl; a crash may have cut the last one off."""
    if (folder / RESULTS).exists():
        with (folder / RESULTS).open(encoding="utf-8-sig", errors="replace") as lines:
            for line in lines:
                try:
                    result = json.loads(line)
                except ValueError:
                    continue
                if isinstance(result, dict) and "training_iteration" in result:
                    yield result


def keep_results(folder: Path, iteration: int) -> list[dict[str, Any]]:
    """Drop the results after `iteration` from any result.jsonl, and return those that are left."""
    kept = [result for result in read_results(folder) if result["training_iteration"] <= iteration]
    if (folder / RESULTS).exists():
        replace_text(folder / RESULTS, "".join(f"{to_json(result)}\n" for result in kept))
    return kept


def _cell(value: Any) -> Any:
    """A spreadsheet would run such text as a formula. result.jsonl has it unchanged."""
    is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else value


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    lines: list[str] = []
    # The writer quotes a carriage return only if its own line ends have one.
    csv.writer(SimpleNamespace(write=lines.append)).writerows(map(_cell, row) for row in rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


class Logs:
    def __init__(self, folder: Path, iteration: int, timestep: int) -> None:
        """Go on after `iteration`, and drop any rows that are newer."""
        self._folder = folder
        self._columns: dict[str, None] = {}
        self.earlier = keep_results(folder, iteration)
        if (folder / RESULTS).exists():
            self._rewrite_table()
        self._events = folder / f"events.out.tfevents.{time.time_ns() // 1000}.rlcore"
        self._events.write_bytes(tensorboard.header(timestep + 1))

    def _rewrite_table(self) -> None:
        for result in read_results(self._folder):
            self._columns |= dict.fromkeys(flatten(result))
        rows = (map(flatten(result).get, self._columns) for result in read_results(self._folder))
        replace_text(self._folder / "progress.csv", _csv([self._columns]) + _csv(rows))

    def write(self, result: Mapping[str, Any]) -> None:
        line = to_json(result)
        flat = flatten(json.loads(line))
        self._append(self._folder / RESULTS, f"{line}\n".encode())
        if flat.keys() <= self._columns.keys():
            self._append(
                self._folder / "progress.csv", _csv([map(flat.get, self._columns)]).encode()
            )
        else:
            self._rewrite_table()
        numbers = {key: float(value) for key, value in flat.items() if isinstance(value, Real)}
        self._append(self._events, tensorboard.scalars(result["timesteps_total"], numbers))

    @staticmethod
    def _append(file: Path, data: bytes) -> None:
        with file.open("ab") as stream:
            stream.write(data)


def flatten(result: Mapping[str, Any]) -> dict[str, Any]:
    """Nested keys are joined with "/"."""
    return {"/".join(map(str, place)): x for place, x in leaves_of(result, (Mapping,))}


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type) or hasattr(value, "__qualname__"):
        return name_of(value)
    return value if value is None or isinstance(value, str | int) else repr(value)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN is null."""
    return json.dumps(_plain(value), indent=indent)

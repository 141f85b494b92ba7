"""The numbers in a table's cells: 1.5, 1,5, TRUE, or a whole vector like [0.1, 0.2]."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.formats.jsonl import parse_json

_FLAGS = {"true": 1.0, "false": 0.0}
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# Beside a decimal mark, a thousands separator is beyond doubt.
_GROUPED = re.compile(r"\s*[-+]?\d{1,3}([,.'\s])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+\s*")
# As NumPy 2 prints a list's items: np.float32(0.1), np.True_.
_NUMPY_SCALAR = re.compile(r"np\.(?:(?:float|u?int)\d+\(([^()]+)\)|(True|False)_)")
_ELEMENT = re.compile(r"[^\s\[\],]+")


class Cells:
    """Reads one file's cells. A file has one decimal mark, or 1.234 could mean two things."""

    def __init__(self, label: str, delimiter: str) -> None:
        self._label = label
        self._comma_is_decimal = delimiter == ";"
        self._first_with: dict[str, str] = {}

    def numbers(self, cells: Sequence[str], column: str, lines: Sequence[int]) -> Array:
        def where(row: int) -> str:
            return f"{self._label}, line {lines[row]}, column {column!r}"

        joined = "".join(cells)
        if "np." in joined:
            cells = [_NUMPY_SCALAR.sub(lambda match: match[1] or match[2], x) for x in cells]
            joined = "".join(cells)
        if "[" in joined or "(" in joined:
            return _vectors([(cell, where(row)) for row, cell in enumerate(cells)])
        if re.search(r"[,'\s]", joined):
            cells = [c.replace(m[1], "") if (m := _GROUPED.fullmatch(c)) else c for c in cells]
            joined = "".join(cells)
        for mark in ".,":
            if mark in joined:
                row = next(row for row, cell in enumerate(cells) if mark in cell)
                self._saw(mark, cells[row], where(row))
        if "," in joined and not self._comma_is_decimal:
            commas = [cell.strip() for cell in cells if "," in cell]
            self._comma_is_decimal = not all(map(_MAYBE_THOUSANDS.fullmatch, commas))
            if not self._comma_is_decimal:
                raise ConfigError(
                    f"{self._first_with[',']} could have a decimal comma or a thousands "
                    "separator. Save the file with decimal points and no separators."
                )
        try:
            if "_" not in joined:
                return np.array([cell.replace(",", ".") for cell in cells], np.float64)
        except ValueError:
            pass
        return np.array([_number(cell, where(row)) for row, cell in enumerate(cells)])

    def _saw(self, mark: str, cell: str, where: str) -> None:
        self._first_with.setdefault(mark, f"{where}: {cell[:40]!r}")
        if len(self._first_with) == 2:
            raise ConfigError(
                f"{self._first_with[',']} has a comma, and {self._first_with['.']} has a point. "
                "Save the file with one decimal mark and no thousands separators."
            )


def _number(cell: str, where: str) -> float:
    text = cell.strip().lower().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if text in _FLAGS:
        return _FLAGS[text]
    try:
        if "_" not in text:
            return float(text)
    except ValueError:
        pass
    raise ConfigError(f"{where}: {cell[:40]!r} is not a number." if text else f"{where}: is empty.")


def _vectors(cells: list[tuple[str, str]]) -> Array:
    rows: list[Array] = []
    for cell, where in cells:
        try:
            rows.append(np.array(_vector(cell, where), np.float64))
        except ConfigError:
            raise
        except ValueError:
            raise ConfigError(f"{where}: {cell[:40]!r} is not an array.") from None
        if rows[-1].shape != rows[0].shape:
            raise ConfigError(
                f"{where}: has shape {rows[-1].shape}, and the rows above have {rows[0].shape}."
            )
    return np.stack(rows)


def _vector(cell: str, where: str) -> Any:
    """A list or tuple as Python prints it, or an array as NumPy does, without commas."""
    if re.fullmatch(r"\s*\([\d.]+\)\s*", cell):
        raise ConfigError(f"{where}: {cell[:40]!r} is not a number. Write a negative one with -.")
    text = cell.strip().replace("(", "[").replace(")", "]")
    text = _ELEMENT.sub(lambda match: json.dumps(_number(match[0], where)), text)
    text = re.sub(r"(?<=[^\s\[,])\s+(?=[^\s\],])", ",", text)
    return parse_json(re.sub(r",\s*\]", "]", text), where)

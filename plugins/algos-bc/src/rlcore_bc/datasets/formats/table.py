"""CSV with a row a step, as programs and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.chunks import Chunk, Chunks
from rlcore_bc.datasets.columns import Layout, Placer, UnplacedError
from rlcore_bc.datasets.formats.cells import Cells
from rlcore_bc.datasets.formats.text import Text

_DELIMITERS = ",;\t| "
_TITLE_LINES = 50
_CHUNK_CHARACTERS = 1 << 18
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d(e[-+]?\d+)?\s*", re.IGNORECASE)

_Row = tuple[int, list[str]]


def read_table(text: Text, placer: Placer) -> Chunks:
    top = list(islice(text.lines, _TITLE_LINES))
    if not top:
        return
    index, delimiter, layout = _find_header(top, text.label, placer)
    cells = Cells(text.label, delimiter)
    positions = {name: position for position, name in enumerate(layout.names)}

    def parse(rows: list[_Row]) -> Chunk:
        empty = [number for number, row in rows if not "".join(row).strip()]
        rows = [(number, row) for number, row in rows if "".join(row).strip()]
        for number, row in rows:
            if len(row) != len(layout.names):
                _check_width(row, layout.names, f"{text.label}, line {number}")
        lines = [number for number, _ in rows]
        columns: dict[str, Array] = {}
        for name in layout.used:
            values = [row[positions[name]] for _, row in rows]
            if name in layout.episode:
                columns[name] = np.array([_label(value) for value in values], object)
            else:
                columns[name] = cells.numbers(values, name, lines)
        notes = [
            f"{text.label}, line {number}: passed over, as it has no values." for number in empty
        ]

        def following(picked: Array) -> dict[str, Array]:
            return {
                name: cells.numbers(
                    [rows[i][1][positions[other]] for i in picked],
                    other,
                    [lines[i] for i in picked],
                )
                for name, other in layout.following.items()
            }

        return Chunk(
            text.label,
            layout,
            columns,
            lambda row: f"line {lines[row]}",
            text.progress(),
            tuple(notes),
            following if layout.following else None,
        )

    batch: list[_Row] = []
    size = 0
    for number, row in _rows(chain(top[index + 1 :], text.lines), delimiter, text.label):
        batch.append((number, row))
        size += sum(map(len, row)) + len(row)
        # Work is done a column at a time, so very wide rows come in larger chunks.
        if size >= _CHUNK_CHARACTERS * (1 if len(row) < 1000 else 8):
            yield partial(parse, batch)
            batch, size = [], 0
    if batch:
        yield partial(parse, batch)


def _rows(lines: Iterator[tuple[int, str]], delimiter: str, label: str) -> Iterator[_Row]:
    """Each row with the number of its first line; a quoted cell may span lines."""
    numbers: list[int] = []

    def feed() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield line + "\n"

    try:
        for row in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True):
            yield numbers[0], row
            numbers.clear()
    except csv.Error as error:
        raise ConfigError(f"{label}, line {numbers[0]}: is cut off or not CSV ({error}).") from None


def _find_header(top: list[tuple[int, str]], label: str, placer: Placer) -> tuple[int, str, Layout]:
    """The first line whose names can be placed. What stands above it is a title."""
    failures: list[tuple[int, int, UnplacedError]] = []
    for index, (number, line) in enumerate(top):
        where = f"{label}, line {number}"
        splits = {delimiter: _split(line, delimiter) for delimiter in _DELIMITERS}
        if any(map(_is_data, splits.values())):
            break
        for delimiter, names in splits.items():
            below = [_split(text, delimiter) for _, text in top[index + 1 : index + 2]]
            # Spaces also part the words of a title, so they count only above a row of numbers.
            if delimiter == " " and not any(map(_is_data, below)):
                continue
            try:
                return index, delimiter, placer.place(names, where, table=True)
            except UnplacedError as error:
                failures.append((sum(map(bool, names)), -index, error))
    if not failures:
        raise ConfigError(
            f"{label}, line {top[0][0]}: the file has no header. "
            "Put the columns' names above the data, as in obs_0,obs_1,action."
        )
    raise max(failures, key=lambda failure: failure[:2])[2]


def _split(line: str, delimiter: str) -> list[str]:
    try:
        # numpy.savetxt writes its header as a comment.
        cells = next(
            csv.reader([line.lstrip("#\ufeff")], delimiter=delimiter, skipinitialspace=True)
        )
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _is_data(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return len(filled) > 1 and all(map(_NUMBER.fullmatch, filled))


def _check_width(row: list[str], names: Sequence[str], where: str) -> None:
    """A row may differ from the header only by empty cells or names at its end."""
    if any(names[len(row) :]):
        raise ConfigError(
            f"{where}, column {names[len(row)]!r}: the line is cut off, "
            f"with {len(row)} of {len(names)} values."
        )
    if "".join(row[len(names) :]).strip():
        raise ConfigError(
            f"{where}, after column {names[-1]!r}: {len(row)} values under {len(names)} names. "
            "A decimal comma needs quotes, or semicolons between the columns."
        )


def _label(cell: str) -> str:
    """An episode's name, in which 3.0 is 3."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell.strip())

"""A field: the numbers of one leaf of an observation or action, and where each came from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.chunks import Chunk

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Field:
    values: Array
    """[rows, ...], and finite."""
    columns: tuple[str, ...]
    """One name for the whole field, or one for each number of a row."""
    locate: Callable[[int], str]

    @property
    def where(self) -> str:
        first, last = self.columns[0], self.columns[-1]
        names = f"column {first!r}" if first == last else f"columns {first!r} to {last!r}"
        return f"{self.locate(0)}, {names}"

    def complaint(self, bad: Array, problem: str) -> str | None:
        """A message about the first value that `bad` marks, or None if it marks none."""
        if not bad.any():
            return None
        row, index = divmod(int(bad.argmax()), bad.size // len(bad))
        value = np.ravel(self.values[row : row + 1])[index]
        shown = "NaN" if value != value else f"{value:.9g}"
        column = self.columns[index if len(self.columns) > 1 else 0]
        return f"{self.locate(row)}, column {column!r}: {shown} {problem}"

    def refuse(self, bad: Array, problem: str) -> None:
        if message := self.complaint(bad, problem):
            raise ConfigError(message)

    def part(self, start: int, stop: int) -> "Field":
        """Some numbers of each row of a field of vectors."""
        columns = self.columns[start:stop] if len(self.columns) > 1 else self.columns
        return replace(self, values=self.values[:, start:stop], columns=columns)


def read_field(chunk: Chunk, names: Sequence[str], locate: Callable[[int], str]) -> Field:
    """One column as it is, or several joined into a vector."""
    fields = [_numbers(chunk.columns[name], name, locate) for name in names]
    if len(fields) == 1:
        return fields[0]
    for field in fields:
        if field.values.ndim > 2:
            raise ConfigError(
                f"{field.where}: has shape {field.values.shape[1:]} a step, so it cannot be joined "
                "with others into a vector. Give input_columns a mapping, which makes a Dict."
            )
    columns = [name for f in fields for name in f.columns * math.prod(f.values.shape[1:])]
    return Field(np.column_stack([field.values for field in fields]), tuple(columns), locate)


def read_scalars(chunk: Chunk, name: str, locate: Callable[[int], str]) -> Field:
    field = read_field(chunk, [name], locate)
    if field.values.size != len(chunk):
        raise ConfigError(
            f"{field.where}: has shape {field.values.shape[1:]}, not one number a step."
        )
    return replace(field, values=field.values.reshape(-1))


def _numbers(values: Array, name: str, locate: Callable[[int], str]) -> Field:
    if values.dtype.kind not in "biuf":
        values = _from_objects(values, name, locate)
    field = Field(values.astype(np.uint8) if values.dtype.kind == "b" else values, (name,), locate)
    if not values.size:
        raise ConfigError(f"{field.where}: holds no numbers.")
    if values.dtype.kind == "f":
        field.refuse(~np.isfinite(values), "is not a finite number.")
        if values.dtype.itemsize > 4:
            field.refuse(np.abs(values) > _FLOAT32_MAX, "is too large for a 32-bit float.")
    return field


def _from_objects(values: Array, name: str, locate: Callable[[int], str]) -> Array:
    """Numbers that came as text or as Python objects. JSON's null arrives here, too."""

    def number(index: int, value: Any) -> float:
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            where = locate(index // (values.size // len(values)))
            shown = "null" if value is None else repr(value)[:40]
            raise ConfigError(f"{where}, column {name!r}: {shown} is not a number.") from None

    flat = [number(index, value) for index, value in enumerate(values.ravel().tolist())]
    return np.array(flat, np.float64).reshape(values.shape)

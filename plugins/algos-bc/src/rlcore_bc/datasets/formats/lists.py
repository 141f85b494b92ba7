"""Columns that come as Python's lists, tuples and dicts, made into flat arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.limits import check_depth

# A longer tuple is a column of steps, as `zip(*steps)` makes, and not a Tuple of columns.
_MOST_TUPLE_PARTS = 32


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


def to_array(values: Any, name: str, where: str | Callable[[int], str]) -> Array:
    """An array of what a list holds. The error names the row that does not fit."""
    try:
        return np.asarray(values)
    except ValueError:
        row = _odd_row(values)
        place = where(row) if callable(where) else f"{where}, row {row}"
        raise ConfigError(
            f"{place}, column {name!r}: {str(values[row])[:80]} has another shape "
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

"""Arrays in memory: a mapping of names to columns, or a pandas DataFrame."""

from typing import Any

from rlcore.api import Array
from rlcore_bc.datasets.chunks import Chunks, slices
from rlcore_bc.datasets.columns import Placer
from rlcore_bc.datasets.formats.lists import flatten, to_array


def read_arrays(arrays: Any, label: str, placer: Placer) -> Chunks:
    columns = flatten({name: _plain(column) for name, column in arrays.items()}, label)
    layout = placer.place(list(columns), label)

    def following(name: str) -> Array:
        return to_array(columns.get(layout.following.get(name, ""), ()), name, label)

    used = {name: to_array(columns[name], name, label) for name in layout.used}
    return slices(label, layout, used, following=following if layout.following else None)


def _plain(column: Any) -> Any:
    """Open up a column of Python objects, so that its rows can be stacked."""
    holds_objects = getattr(getattr(column, "dtype", None), "kind", "") == "O"
    return column.tolist() if holds_objects else column

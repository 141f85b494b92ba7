"""`grid_search` within settings: where it stands, and the settings at each of its points."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from rlcore import ConfigError

Place = tuple[Any, ...]
"""The keys and positions that lead to a value."""


def _children(space: Any) -> Iterable[tuple[Any, Any]]:
    """A user's own kind of list or tuple is a value."""
    if isinstance(space, dict):
        return space.items()
    return enumerate(space) if type(space) in (list, tuple) else ()


def rebuilt(space: Any, change: Callable[[Any, Any], Any]) -> Any:
    """A new dict, list or tuple with `change(key, item)` in each place. A value stays as it is."""
    items = {key: change(key, item) for key, item in _children(space)}
    if isinstance(space, dict):
        return items
    return type(space)(items.values()) if items else space


def holds_grid(space: Any) -> bool:
    return any(key == "grid_search" or holds_grid(item) for key, item in _children(space))


def dotted(place: Place) -> str:
    return ".".join(map(str, place))


def grids(space: Any, place: Place = ()) -> dict[Place, list[Any]]:
    """The values of each outermost grid."""
    if not isinstance(space, dict) or "grid_search" not in space:
        found = (grids(item, (*place, key)) for key, item in _children(space))
        return {where: values for each in found for where, values in each.items()}
    values = space["grid_search"]
    if not place:
        raise ConfigError("grid_search goes under a setting, as in lr: {grid_search: [0.1, 0.01]}.")
    if len(space) > 1:
        raise ConfigError(f"{dotted(place)} has other keys beside grid_search. Keep it alone.")
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or not list(values):
        raise ConfigError(
            f"The grid_search of {dotted(place)} needs a list with values in it, not {values!r}."
        )
    return {place: list(values)}


def filled(space: Any, values: Mapping[Place, Any], place: Place = ()) -> Any:
    """A copy with `values` in their places."""
    if place in values:
        return values[place]
    return rebuilt(space, lambda key, item: filled(item, values, (*place, key)))


def grid_points(space: Any) -> Iterator[Any]:
    """The space with each combination of its grids' values. Drawn values stay as they are."""
    if not (found := grids(space)):
        yield space
        return
    for combination in itertools.product(*found.values()):
        yield from grid_points(filled(space, dict(zip(found, combination, strict=True))))

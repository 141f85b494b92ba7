"""Dict and Tuple nests as flat mappings from a path, such as `arm/angle`, to a leaf."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from gymnasium import Space, spaces

from rlcore.api import leaves_of, map_leaves

_NESTS = (spaces.Dict, spaces.Tuple)


def _path(place: tuple[Any, ...]) -> str:
    return "/".join(map(str, place))


def leaves(space: Space[Any]) -> dict[str, Space[Any]]:
    """The leaves in the space's own order. A space that is no nest has the path ""."""
    return {_path(place): leaf for place, leaf in leaves_of(space, _NESTS)}


def split(space: Space[Any], value: Any, *prefix: str) -> dict[str, Any]:
    """The leaves of a value that is nested like the space."""
    places = (place for place, _ in leaves_of(space, _NESTS))
    return {_path((*prefix, *place)): reduce(getitem, place, value) for place in places}


def nest(space: Space[Any], values: Mapping[str, Any]) -> Any:
    """The opposite of `split`."""
    paths = (_path(place) for place, _ in leaves_of(space, _NESTS))
    return map_leaves(lambda _: values[next(paths)], space, _NESTS)


def space_of(parts: Mapping[str, Space[Any]]) -> Space[Any]:
    """The opposite of `leaves`. Keys 0, 1, ... make a Tuple."""
    if list(parts) == [""]:
        return parts[""]
    groups: dict[str, dict[str, Space[Any]]] = {}
    for path, leaf in parts.items():
        key, _, rest = path.partition("/")
        groups.setdefault(key, {})[rest] = leaf
    indices = [str(index) for index in range(len(groups))]
    if groups.keys() == set(indices):
        return spaces.Tuple([space_of(groups[index]) for index in indices])
    return spaces.Dict({key: space_of(groups[key]) for key in sorted(groups)})

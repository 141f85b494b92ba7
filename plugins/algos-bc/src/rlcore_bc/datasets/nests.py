"""Dict and Tuple nests as flat mappings from a path, such as `arm/angle`, to a leaf."""

from collections.abc import Mapping
from typing import Any

from gymnasium import Space, spaces


def _children(space: Space[Any]) -> list[tuple[Any, Space[Any]]] | None:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def _join(path: str, key: object) -> str:
    return f"{path}/{key}" if path else str(key)


def leaves(space: Space[Any], path: str = "") -> dict[str, Space[Any]]:
    """The leaves in the space's own order. A space that is no nest has the path ""."""
    children = _children(space)
    if children is None:
        return {path: space}
    return {p: s for key, child in children for p, s in leaves(child, _join(path, key)).items()}


def split(space: Space[Any], value: Any, path: str = "") -> dict[str, Any]:
    """The leaves of a value that is nested like the space."""
    children = _children(space)
    if children is None:
        return {path: value}
    parts = (split(child, value[key], _join(path, key)) for key, child in children)
    return {p: leaf for part in parts for p, leaf in part.items()}


def nest(space: Space[Any], values: Mapping[str, Any], path: str = "") -> Any:
    """The opposite of `split`."""
    children = _children(space)
    if children is None:
        return values[path]
    parts = {key: nest(child, values, _join(path, key)) for key, child in children}
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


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

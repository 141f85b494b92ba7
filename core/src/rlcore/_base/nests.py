"""Dicts, lists and tuples within each other: settings, tensors, spaces and their values."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._base.types import Tensor


def flatten_tensors(nest: Any, kind: type, found: list[Tensor]) -> Hashable:
    """Append a nest's tensors, which are of class `kind`, to `found`. Return all else about it."""
    if isinstance(nest, kind):
        found.append(nest)
        return None
    if isinstance(nest, list | tuple):
        return type(nest), *[flatten_tensors(item, kind, found) for item in nest]
    if isinstance(nest, Mapping):
        return dict, *nest, *[flatten_tensors(item, kind, found) for item in nest.values()]
    return (nest,)


def map_tensors(fn: Callable[[Any], Any], nest: Any, kind: type = object) -> Any:
    """The nest with `fn` of each tensor, taken in the order of `flatten_tensors`."""
    if isinstance(nest, list | tuple):
        items = [map_tensors(fn, item, kind) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    if isinstance(nest, Mapping):
        return {key: map_tensors(fn, item, kind) for key, item in nest.items()}
    return fn(nest) if isinstance(nest, kind) else nest


ABSENT: Any = object()


def get_dotted(tree: Mapping[str, Any], key: str, default: Any = None) -> Any:
    node: Any = tree
    for part in key.split("."):
        if not isinstance(node, Mapping) or part not in node:
            return default
        node = node[part]
    return node


def set_dotted(tree: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for part in parents:
        tree = tree.setdefault(part, {})
        if not isinstance(tree, dict):
            raise ConfigError(f"Cannot set {key}: {part} is {tree!r}, not a group of settings.")
    tree[last] = value


def remove_dotted(tree: dict[str, Any], key: str) -> None:
    """Remove a key if it is there, and any group that this leaves empty."""
    first, _, rest = key.partition(".")
    if not rest:
        tree.pop(first, None)
    elif get_dotted(tree, key, ABSENT) is not ABSENT:
        tree[first] = group = dict(tree[first])  # It may be the caller's own mapping.
        remove_dotted(group, rest)
        if not group:
            del tree[first]

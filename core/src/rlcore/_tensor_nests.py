"""Dicts, lists and tuples of tensors, as compiled functions take and return them."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from rlcore._types import Tensor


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

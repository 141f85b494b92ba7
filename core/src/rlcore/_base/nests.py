"""Dicts, lists and tuples within each other: settings, tensors, spaces and their values."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._base.types import Tensor

Place = tuple[Any, ...]
"""The keys and positions that lead to a value."""


class _Exactly(type):
    def __instancecheck__(cls, value: object) -> bool:
        return type(value) in (list, tuple)


PLAIN: tuple[type, ...] = (dict, _Exactly("Sequences", (), {}))
"""In settings, a user's own kind of list or tuple is a value."""
_TENSORS: tuple[type, ...] = (list, tuple, Mapping)
ABSENT: Any = object()


def children(nest: Any, kinds: tuple[type, ...] = PLAIN) -> Iterable[tuple[Any, Any]]:
    """Its keys and items. What is not of one of the `kinds` is a leaf, and has none."""
    node: Any = nest if isinstance(nest, kinds) else ()
    return node.items() if isinstance(node, Mapping) else enumerate(node)


def walk(
    nest: Any, kinds: tuple[type, ...] = PLAIN, place: Place = ()
) -> Iterator[tuple[Place, Any]]:
    """Every part with its place, parents first. Stop it where a nest may hold itself."""
    yield place, nest
    for key, child in children(nest, kinds):
        yield from walk(child, kinds, (*place, key))


def leaves_of(nest: Any, kinds: tuple[type, ...] = PLAIN) -> list[tuple[Place, Any]]:
    """The (place, leaf) pairs of a nest whose containers are of these classes."""
    return [(place, part) for place, part in walk(nest, kinds) if not isinstance(part, kinds)]


def rebuilt(nest: Any, change: Callable[[Any, Any], Any], kinds: tuple[type, ...] = PLAIN) -> Any:
    """A new dict, list or tuple with `change(key, item)` in each place. A leaf stays as it is."""
    if not isinstance(nest, kinds):
        return nest
    if isinstance(nest, Mapping):
        return {key: change(key, item) for key, item in nest.items()}
    items = [change(*pair) for pair in children(nest, kinds)]
    return items if isinstance(nest, list) else tuple(items)


def map_leaves(
    fn: Callable[[Any], Any], nest: Any, kinds: tuple[type, ...] = PLAIN, only: type = object
) -> Any:
    """The nest with `fn` of each leaf of class `only`, taken in the order of `leaves_of`."""
    if not isinstance(nest, kinds):
        return fn(nest) if isinstance(nest, only) else nest
    return rebuilt(nest, lambda _, item: map_leaves(fn, item, kinds, only), kinds)


def map_tensors(fn: Callable[[Any], Any], nest: Any, kind: type = object) -> Any:
    """The nest with `fn` of each tensor, taken in the order of `flatten_tensors`."""
    return map_leaves(fn, nest, _TENSORS, kind)


def flatten_tensors(nest: Any, kind: type, found: list[Tensor]) -> Hashable:
    """Append a nest's tensors, which are of class `kind`, to `found`. Return all else about it."""
    if isinstance(nest, kind):
        found.append(nest)
        return None
    if not isinstance(nest, _TENSORS):
        return (nest,)
    inner = [(key, flatten_tensors(x, kind, found)) for key, x in children(nest, _TENSORS)]
    return dict if isinstance(nest, Mapping) else type(nest), *inner


def get_dotted(tree: Mapping[str, Any], key: str, default: Any = None) -> Any:
    node: Any = tree
    for part in key.split("."):
        if not isinstance(node, Mapping) or part not in node:
            return default
        node = node[part]
    return node


def get_nested(tree: Any, key: str) -> Any:
    """The value under keys that are joined with "/", or None. A key may have a "/" of its own."""
    if not isinstance(tree, Mapping):
        return None
    cut = -1
    while key not in tree and (cut := key.find("/", cut + 1)) >= 0:
        if key[:cut] in tree:
            return get_nested(tree[key[:cut]], key[cut + 1 :])
    return tree.get(key)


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

"""Reach into nested settings by keys such as `model.use_lstm`."""

from collections.abc import Mapping
from typing import Any

from rlcore._errors import ConfigError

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

"""Observations and actions as JSON has them, and as arrays: one for each leaf of their space."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from gymnasium import Space, spaces

from rlcore.api import Array, MisfitError, Policy, suggest


def read_observations(policy: Policy, given: list[Any]) -> list[Array]:
    nest = policy.spaces.observations.nest
    if not nest.is_leaf:
        # A policy that picked some parts no longer knows the others' names.
        is_whole = policy.settings.observation_keys is None
        given = [_keyed(nest.space, x, "observation", is_whole) for x in given]
    return nest.from_each(given)


def _keyed(space: Space[Any], value: Any, label: str, is_whole: bool) -> Any:
    """The value under the space's own keys, which JSON has as text."""
    if isinstance(space, spaces.Dict) and space.spaces:
        keys = {str(key): key for key in space}
        if not isinstance(value, dict):
            raise MisfitError(f"{label} must be an object with {', '.join(keys)}")
        for name, part in value.items() if is_whole else ():
            if name not in keys and not isinstance(part, str):  # No policy reads text.
                hint = suggest(name[:80], keys)
                raise MisfitError(f"{label} has the unknown part {name!r:.80}.{hint}".rstrip("."))
        return {
            key: _keyed(space[key], value[name], f"{label}[{name!r}]", is_whole)
            for name, key in keys.items()
            if name in value
        }
    if isinstance(space, spaces.Tuple) and space.spaces:
        if not isinstance(value, list) or len(value) != len(space):
            raise MisfitError(f"{label} must be a list of {len(space)} parts")
        pairs = enumerate(zip(space, value, strict=True))
        return [_keyed(*pair, f"{label}[{i}]", is_whole) for i, pair in pairs]
    return value


def write_actions(policy: Policy, actions: Array) -> list[bytes]:
    """The body of an answer for each stored action."""
    codec = policy.spaces.actions
    leaves = [x.tolist() for x in codec.decode(actions)]
    if codec.is_discrete:
        return [b'{"action": %d}' % x for x in leaves[0]]
    rows: Iterator[Sequence[Any]] = zip(*leaves, strict=True)
    return [json.dumps({"action": _nested(codec.nest.space, iter(x))}).encode() for x in rows]


def _nested(space: Space[Any], leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {str(key): _nested(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return [_nested(part, leaves) for part in space]
    return next(leaves)

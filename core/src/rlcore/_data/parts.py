"""The parts of an observation that a run uses."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore._base.errors import ConfigError, suggest
from rlcore._base.nests import Place, children, leaves_of, walk
from rlcore._data.space_nests import LEAVES, NESTS, RAGGED

_TEXT = "(text)"


def used_parts(
    space: Space[Any], keys: Sequence[Any] | None, ragged: bool = False
) -> tuple[Space[Any], list[str]]:
    """The space with only the parts that `keys` pick and that a network can take.

    Also return the parts that no network can take, by name. An observation of the whole space is
    read by the same keys and positions, so a Tuple keeps an empty place for what it loses.
    `ragged` keeps Sequences and Graphs, for a plugin's codec.
    """
    wanted = None if keys is None else dict.fromkeys(map(str, keys), False)
    known: list[str] = []
    left_out: list[str] = []

    def prune(node: Space[Any], path: Place, picked: bool) -> Space[Any] | None:
        name = "/".join(map(str, path))
        known.append(name)
        if is_named := wanted is not None and name in wanted:
            wanted[name] = True
        picked = picked or is_named or path == ("action_mask",)
        inner = list(children(node, NESTS))
        if not isinstance(node, NESTS):
            # A part that was asked for by name stays, and is refused by name.
            if picked and path and not is_named and not isinstance(node, LEAVES + RAGGED * ragged):
                is_text = np.dtype(node.dtype).kind == "U"
                left_out.append(f"{name} {_TEXT if is_text else f'({type(node).__name__})'}")
                return None
            is_empty = bool(path) and 0 in (getattr(node, "shape", None) or ())
            return node if picked and not is_empty else None
        kept = [(key, prune(child, (*path, key), picked)) for key, child in inner]
        if picked and all(new is old for (_, new), (_, old) in zip(kept, inner, strict=True)):
            return node
        if all(child is None for _, child in kept):
            return None
        if isinstance(node, spaces.Dict):
            pairs: list[Any] = [(key, child) for key, child in kept if child is not None]
            return spaces.Dict(pairs)
        return spaces.Tuple([spaces.Tuple([]) if child is None else child for _, child in kept])

    used = prune(space, (), wanted is None)
    for key in (key for key, found in (wanted or {}).items() if not found):
        parts = f"Its parts: {', '.join(known[1:])}." if known[1:] else f"{space} has no parts."
        raise ConfigError(
            f"observation_keys: the observation has no part {key!r}.{suggest(key, known)} {parts}"
        )
    return space if used is None else used, left_out


def as_trained(space: Space[Any], model: Space[Any]) -> tuple[Space[Any], list[str]]:
    """`used_parts` for a policy that was made for `model`, perhaps without its ragged parts."""
    ours, its = (any(isinstance(x, RAGGED) for _, x in walk(s, NESTS)) for s in (space, model))
    return used_parts(space, None) if ours and not its else (space, [])


def report_left_out(left_out: Sequence[str], used: Space[Any], *, is_new: bool) -> None:
    """A new run is refused, unless it only loses text. A saved one goes on as it was trained."""
    problem = f"The network cannot take the observation's {' or '.join(left_out)}"
    if is_new and not all(part.endswith(_TEXT) for part in left_out):
        keys = ", ".join("/".join(map(str, path)) for path, _ in leaves_of(used, NESTS))
        raise ConfigError(
            f"{problem}, so the policy would be blind to it. Give it as a Box of a fixed size, or "
            f"to train without it set observation_keys to [{keys}]."
        )
    logging.getLogger("rlcore").warning(
        "%s, so it is left out. observation_keys picks the parts to use.", problem
    )


def in_order_of(space: Space[Any], model: Space[Any]) -> Space[Any]:
    """`space` with the keys of each Dict in the order of `model`'s, where both have the same."""
    if isinstance(space, spaces.Dict) and isinstance(model, spaces.Dict):
        if space.spaces.keys() == model.spaces.keys():
            own = {key: key for key in space.spaces}  # The model's may only stand for them.
            return spaces.Dict([(own[k], in_order_of(space[k], x)) for k, x in model.items()])
    elif isinstance(space, spaces.Tuple) and isinstance(model, spaces.Tuple):
        parts = [in_order_of(*pair) for pair in zip(space, model, strict=False)]
        return spaces.Tuple(parts) if len(space) == len(model) else space
    return space

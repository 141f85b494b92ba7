"""Whether a policy that was made for some spaces can serve others."""

from typing import Any

import numpy as np

from rlcore._errors import ConfigError
from rlcore._spaces.nests import Nest, choices
from rlcore._spaces.spaces import Spaces


def paths(*spaces: Any) -> list[Any]:
    """Their leaves' places, in order."""
    return [[path for path, _ in Nest(space, "value").leaves] for space in spaces]


def _action_ranges(space: Any) -> list[tuple[Any, Any, Any]]:
    """(form, lowest values, highest values) of each leaf."""
    ranges = []
    for path, leaf in Nest(space, "action").leaves:
        low, high = getattr(leaf, "low", 0), getattr(leaf, "high", 1)
        if hasattr(leaf, "start"):
            sizes, low = choices(leaf)
            high = low + sizes - 1
        ranges.append(((path, type(leaf), leaf.shape, leaf.dtype.kind == "f"), low, high))
    return ranges


def _takes_all(outer: Any, inner: Any) -> bool:
    ours, theirs = _action_ranges(inner), _action_ranges(outer)
    return len(ours) == len(theirs) and all(
        a[0] == b[0] and np.all(a[1] >= b[1]) and np.all(a[2] <= b[2])
        for a, b in zip(ours, theirs, strict=True)
    )


def check_spaces(
    spaces: Spaces, observation_space: Any, action_space: Any, who: str, *, playing: bool = False
) -> None:
    """Refuse spaces that a policy made for `spaces` cannot serve. Observation bounds may differ.

    For `playing` it is enough that every action of the policy is one of `action_space`.
    """

    def form(space: Any) -> list[Any]:
        return [
            (path, leaf.shape, leaf.dtype == np.uint8) if hasattr(leaf, "low") else (path, leaf)
            for path, leaf in Nest(space, "observation").leaves
        ]

    if form(observation_space) != form(spaces.observation_space):
        raise ConfigError(
            f"{who} has the observation space {observation_space}, but the policy was made for "
            f"{spaces.observation_space}."
        )
    # Equal Dicts may still hold their keys in another order.
    is_same = action_space == spaces.action_space and paths(action_space) == paths(
        spaces.action_space
    )
    if not is_same and not (playing and _takes_all(action_space, spaces.action_space)):
        raise ConfigError(
            f"{who} has the action space {action_space}, but the policy was made for "
            f"{spaces.action_space}."
        )

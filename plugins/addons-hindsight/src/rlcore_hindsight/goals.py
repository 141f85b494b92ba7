"""A goal's columns in a fragment, and its values as the environment gave them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.api import Array, Columns, Policy, map_leaves

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def has_goals(policy: Policy) -> bool:
    space = policy.spaces.observation_space
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()


def _leaves(policy: Policy, name: str) -> dict[str, Any]:
    """By what follows the goal's name in their columns' names."""
    start, leaves = f"obs/{name}", policy.spaces.observations.leaves
    return {x.key.removeprefix(start): x for x in leaves if f"{x.key}/".startswith(f"{start}/")}


def _form(leaf: Any) -> tuple[Any, ...]:
    return leaf.shape, leaf.dtype, leaf.space if leaf.choices else leaf.space.shape


def _decoded(leaf: Any, column: Array) -> Array:
    if leaf.choices:
        sizes, starts = leaf.choices
        ones = column if leaf.as_indices else column.nonzero()[1].reshape(-1, len(sizes))
        column = ones - (np.cumsum(sizes) - sizes) + starts
    return column.reshape(len(column), *leaf.space.shape).astype(leaf.space.dtype)


class Goals:
    """A batch of goals is a list with an array [N, ...] for each leaf, as fragments store it."""

    def __init__(self, policy: Policy) -> None:
        self._own, self._reached = _leaves(policy, DESIRED), _leaves(policy, ACHIEVED)
        self._model, whole = policy.settings.model, policy.spaces.observation_space
        assert isinstance(whole, spaces.Dict)
        self._space = whole[DESIRED]
        self.desired = [f"obs/{DESIRED}{x}" for x in self._own]
        self.achieved = [f"obs/{ACHIEVED}{x}" for x in self._own]
        """The columns' names, in the same order."""

    def problem(self) -> str | None:
        """Why an achieved goal cannot stand in for a desired one."""
        own, reached = ({k: _form(x) for k, x in y.items()} for y in (self._own, self._reached))
        if own != reached:
            return f"{ACHIEVED} and {DESIRED} have spaces of different forms"
        for leaf in (x for x in self._own.values() if x.image):
            is_whole = leaf.shape in (leaf.space.shape, (*leaf.space.shape, 1))
            if not is_whole or self._model.channel_major:
                return "the goals are images that replay does not keep in their own form"
        return None

    def values(self, goals: Sequence[Array]) -> Any:
        """An array [N, ...] of the space's own type, or a nest of them."""
        decoded = map(_decoded, self._own.values(), goals)
        return map_leaves(lambda _: next(decoded), self._space, (spaces.Dict, spaces.Tuple))


def after(fragment: Columns, names: Sequence[str], steps: Any) -> list[Array]:
    """These columns' values in the observations that some steps led to."""
    return [fragment[name][1:][steps] for name in names]

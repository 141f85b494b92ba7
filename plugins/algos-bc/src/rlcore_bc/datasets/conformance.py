"""Checks recorded values against their spaces, and gives them the spaces' shapes and types."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.columns import fold, listing
from rlcore_bc.datasets.fields import Field
from rlcore_bc.datasets.nests import leaves

# A bound that was printed with six digits, or computed in another precision, is still the bound.
_ROUNDING = 1e-5

Fields = Mapping[str, Field]


@dataclass(frozen=True)
class Conformance:
    observation_space: Space[Any]
    action_space: Space[Any]
    origin: str
    """Where the spaces come from, for messages."""
    actions_normalized: bool = False
    clip_actions: bool = False
    picks_parts: bool = False
    """Recorded parts that the observation space lacks are left unread."""

    def __post_init__(self) -> None:
        known = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
        actions = leaves(self.action_space).values()
        for leaf in (*leaves(self.observation_space).values(), *actions):
            if not isinstance(leaf, known):
                raise ConfigError(
                    f"Logs cannot hold the space {leaf}, which comes from {self.origin}."
                )
        continuous = [leaf for leaf in actions if _is_continuous(leaf)]
        bounded = [np.isfinite(bounds(leaf)).all() for leaf in continuous]
        if self.actions_normalized and not (bounded and all(bounded)):
            raise ConfigError(
                "actions_in_input_normalized needs Box actions with finite bounds to scale to, "
                f"and the action space is {self.action_space}."
            )
        if self.clip_actions and not continuous:
            raise ConfigError(
                f"clip_input_actions needs Box actions, not those of {self.action_space}."
            )

    def reads(self, path: str) -> bool:
        """Whether a recorded part of the observation is used."""
        wanted = map(fold, leaves(self.observation_space))
        return not (self.picks_parts and path) or fold(path) in wanted

    def observations(self, fields: Fields, warn: Callable[[str], None] | None) -> dict[str, Array]:
        """Environments stray outside a float Box themselves, so that is only told to `warn`."""
        values = {}
        for path, (field, leaf) in self._pair(
            fields, self.observation_space, "observation"
        ).items():
            if not _is_continuous(leaf):
                self._check_whole(field, leaf, "observation")
            elif warn:
                problem = f"is outside the observation space {leaf} of {self.origin}."
                if message := field.complaint(_outside(field.values, *bounds(leaf)), problem):
                    warn(message + " Such values are used as they are.")
            values[path] = field.values.astype(leaf.dtype, copy=False)
        return values

    def actions(self, fields: Fields, mask: Array | None) -> dict[str, Array]:
        """Actions as the environment takes them. `mask` is the observations' `action_mask`."""
        values = {}
        offset = 0
        for path, (field, leaf) in self._pair(fields, self.action_space, "action").items():
            if _is_continuous(leaf):
                values[path] = self._continuous(field, leaf)
                continue
            self._check_whole(field, leaf, "action")
            values[path] = field.values.astype(leaf.dtype, copy=False)
            if mask is not None and mask[0].size == _choices(self.action_space):
                offset += _check_allowed(field, leaf, mask.reshape(len(mask), -1)[:, offset:])
        return values

    def _continuous(self, field: Field, leaf: Space[Any]) -> Array:
        low, high = bounds(leaf)
        values = field.values
        if self.actions_normalized:
            outside = _outside(values, np.array(-1.0), np.array(1.0))
            problem = "is outside [-1, 1], although actions_in_input_normalized is on."
            values = low + (values.astype(np.float64) + 1) / 2 * (high - low)
        else:
            outside = _outside(values, low, high)
            problem = f"is outside the action space {leaf} of {self.origin}."
        if not self.clip_actions:
            hint = " If the environment clipped such actions, set clip_input_actions."
            field.refuse(outside, problem + hint)
        return np.asarray(np.clip(values, low, high), leaf.dtype)

    def _check_whole(self, field: Field, leaf: Space[Any], role: str) -> None:
        space = f"the {role} space {leaf} of {self.origin}"
        values = field.values
        if values.dtype.kind == "f":
            field.refuse(values != np.rint(values), f"is not a whole number, which {space} needs.")
        low, high = bounds(leaf)
        if values.min() < low.max() or values.max() > high.min():
            field.refuse((values < low) | (values > high), f"is outside {space}.")

    def _pair(
        self, fields: Fields, space: Space[Any], role: str
    ) -> dict[str, tuple[Field, Space[Any]]]:
        """Each leaf of the space with its field, in the leaf's shape."""
        wanted = leaves(space)
        first = next(iter(fields.values()))
        if list(fields) == [""] and first.values.ndim == 2:
            fields = _unflatten(first, wanted) or fields
        elif list(fields) == [""] and isinstance(space, spaces.Tuple):
            # Parts of one shape have been stacked.
            stacked = [first.values.shape[2:]] * sum(first.values.shape[1:2])
            if stacked == [leaf.shape for leaf in wanted.values()]:
                parts = first.values.swapaxes(0, 1)
                fields = {p: replace(first, values=x) for p, x in zip(wanted, parts, strict=True)}
        if fields.keys() != wanted.keys():
            spellings = {fold(path): path for path in wanted}
            renamed = {spellings.get(fold(path), path): field for path, field in fields.items()}
            if renamed.keys() != wanted.keys() or len(renamed) != len(fields):
                held = f"the parts {listing(list(fields))}"
                if list(fields) == [""]:
                    held = f"shape {first.values.shape[1:]}"
                raise ConfigError(
                    f"{first.where}: the {role}s have {held}, which does not match the {role} "
                    f"space {space} of {self.origin}."
                )
            fields = renamed
        pairs = {}
        for path, leaf in wanted.items():
            field, shape = fields[path], leaf.shape or ()
            given = field.values.shape[1:]
            is_flat = len(given) <= 1 and math.prod(given) == math.prod(shape)
            if not is_flat and [n for n in given if n != 1] != [n for n in shape if n != 1]:
                raise ConfigError(
                    f"{field.where}: the {role}s have shape {given}, and the {role} space {leaf} "
                    f"of {self.origin} needs {shape}."
                )
            pairs[path] = replace(field, values=field.values.reshape(-1, *shape)), leaf
        return pairs


def bounds(leaf: Space[Any]) -> tuple[Array, Array]:
    """The lowest and the highest value of each element."""
    if isinstance(leaf, spaces.Box):
        return leaf.low, leaf.high
    if isinstance(leaf, spaces.Discrete):
        return np.array(leaf.start), np.array(leaf.start + leaf.n - 1)
    if isinstance(leaf, spaces.MultiDiscrete):
        return leaf.start, leaf.start + leaf.nvec - 1
    return np.array(0), np.array(1)


def _is_continuous(leaf: Space[Any]) -> bool:
    return leaf.dtype is not None and leaf.dtype.kind == "f"


def _outside(values: Array, low: Array, high: Array) -> Array:
    low, high = low.astype(np.float64), high.astype(np.float64)
    below = values < low - _ROUNDING * np.maximum(1, abs(low))
    return np.asarray(below | (values > high + _ROUNDING * np.maximum(1, abs(high))))


def _sizes(leaf: Space[Any]) -> list[int]:
    """How many values each element of a Discrete or MultiDiscrete leaf has. Others have none."""
    if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return []
    low, high = bounds(leaf)
    return [int(size) for size in np.ravel(high - low + 1)]


def _choices(space: Space[Any]) -> int:
    return sum(sum(_sizes(leaf)) for leaf in leaves(space).values())


def _check_allowed(field: Field, leaf: Space[Any], mask: Array) -> int:
    """Refuse a masked action, whose likelihood is 0. Returns the leaf's width in the mask."""
    sizes = _sizes(leaf)
    if sizes:
        chosen = (field.values - bounds(leaf)[0]).reshape(len(mask), -1).astype(np.int64)
        allowed = np.take_along_axis(mask, chosen + np.cumsum([0, *sizes[:-1]]), axis=1)
        field.refuse(allowed == 0, "is an action that this step's action_mask forbids.")
    return sum(sizes)


def _unflatten(field: Field, wanted: Mapping[str, Space[Any]]) -> dict[str, Field] | None:
    """Cut a flat vector into the leaves. Discrete ones are numbers or, from RLlib, one-hot."""
    plain = [math.prod(leaf.shape or ()) for leaf in wanted.values()]
    one_hot = [sum(_sizes(leaf)) or size for leaf, size in zip(wanted.values(), plain, strict=True)]
    widths = plain if field.values.shape[1] == sum(plain) else one_hot
    if field.values.shape[1] != sum(widths):
        return None
    fields, start = {}, 0
    for (path, leaf), width in zip(wanted.items(), widths, strict=True):
        part = field.part(start, start + width)
        start += width
        if widths is one_hot and (sizes := _sizes(leaf)):
            groups = np.split(part.values, np.cumsum(sizes[:-1], dtype=np.int64), axis=1)
            if not all(((g == 0) | (g == 1)).all() and (g.sum(1) == 1).all() for g in groups):
                return None
            values = np.column_stack([g.argmax(1) for g in groups]) + np.ravel(bounds(leaf)[0])
            part = Field(values, part.columns[:1], part.locate)
        fields[path] = part
    return fields

"""Walk `Dict` and `Tuple` spaces, and the values that have their shape."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore._base.errors import ConfigError
from rlcore._base.nests import Place, leaves_of, map_leaves, walk
from rlcore._base.types import Array
from rlcore._data.keys import SavedKey, is_plain

NESTS = (spaces.Dict, spaces.Tuple)
LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
RAGGED = (spaces.Sequence, spaces.Graph)
"""Leaves with no shape. An array [N] holds each of their values as an object."""
_DEEPEST = 40
"""A checkpoint could not hold a much deeper space."""


class MisfitError(ConfigError):
    """A value does not fit its space."""


class Nest:
    """A space as a flat list of leaves. `what` is "observation" or "action", for messages."""

    def __init__(self, space: Space[Any], what: str) -> None:
        self.space, self.what = space, what
        for path, part in walk(space, NESTS):
            self._check(path, part)
        self.leaves = leaves_of(space, NESTS)
        if all(0 in (leaf.shape or ()) for _, leaf in self.leaves):
            raise ConfigError(f"The {what} space {space} is empty.")
        self.is_leaf = not isinstance(space, NESTS)
        self._forms = [
            (path, leaf.shape, np.float32 if np.dtype(leaf.dtype).kind == "f" else leaf.dtype)
            for path, leaf in self.leaves
        ]

    def _check(self, path: Place, part: Any) -> None:
        if len(path) > _DEEPEST:
            raise ConfigError(f"The {self.what} space is nested more than {_DEEPEST} deep.")
        if path and not is_plain(path[-1]) and SavedKey.of(path[-1]) is None:
            raise ConfigError(
                f"The key of {self.label(path)} is a {type(path[-1]).__name__}, which a "
                "checkpoint cannot hold. Use text, numbers, tuples or an Enum."
            )
        if not isinstance(part, (*NESTS, *LEAVES, *RAGGED * (self.what != "action"))):
            raise ConfigError(
                f"The {self.label(path)} space {part!r} is not supported. Use Gymnasium's Box, "
                "Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
            )

    def label(self, path: Place) -> str:
        return self.what + "".join(f"[{key!r}]" for key in path)

    def _pick(self, value: Any, path: Place) -> Any:
        try:
            for key in path:
                value = value[key]
        except (KeyError, IndexError, TypeError):
            raise MisfitError(f"{self.label(path)} is missing") from None
        return value

    def _array(self, values: Any, path: Place, shape: Any, dtype: Any) -> Array:
        if shape is None and np.iterable(values):
            return np.fromiter(values, object)
        try:
            array = np.asarray(values)
            if array.shape[1:] == shape and array.ndim > len(shape):
                return array if array.dtype == dtype else self._cast(array, path, dtype)
        except MisfitError:
            raise
        except (ValueError, TypeError):
            pass
        for value in values if np.iterable(values) else [values]:
            try:
                found = np.asarray(value, dtype).shape
            except (ValueError, TypeError):
                problem = f"is {value!r:.80}, not numbers of shape {shape}"
                raise MisfitError(f"{self.label(path)} {problem}") from None
            if found != shape:
                raise MisfitError(
                    f"{self.label(path)} has shape {found}, but its space has {shape}"
                )
        raise MisfitError(f"{self.label(path)} is not a batch of shape {shape}")

    def _cast(self, array: Array, path: Place, dtype: Any) -> Array:
        if array.dtype.kind not in "biuf":
            raise MisfitError(f"{self.label(path)} is {array.tolist()!r:.80}, not numbers")
        with np.errstate(invalid="ignore", over="ignore"):
            cast: Array = array.astype(dtype)
        if cast.dtype.kind != "f" and not (fits := cast == array).all():
            problem = f"holds {array[~fits][0]}, which its space's {cast.dtype} cannot hold"
            raise MisfitError(f"{self.label(path)} {problem}")
        return cast

    def from_batch(self, batch: Any) -> list[Array]:
        """One array [N, ...] a leaf, from a nest of batches."""
        return [
            self._array(self._pick(batch, path), path, shape, dtype)
            for path, shape, dtype in self._forms
        ]

    def from_each(self, values: Sequence[Any]) -> list[Array]:
        """One array [N, ...] a leaf, from N nests."""
        return [
            self._array(
                [self._pick(v, path) for v in values] if path else values, path, shape, dtype
            )
            for path, shape, dtype in self._forms
        ]

    def from_any(self, batch: Any) -> list[Array]:
        """A list holds one nest an item; a dict or tuple is a nest of batches."""
        nested = not self.is_leaf and not isinstance(batch, Mapping | tuple)
        return self.from_each(batch) if nested else self.from_batch(batch)

    def build(self, leaves: Sequence[Any]) -> Any:
        """Arrange one value a leaf as the space does."""
        if self.is_leaf:
            return leaves[0]
        remaining = iter(leaves)
        return map_leaves(lambda _: next(remaining), self.space, NESTS)

    def build_each(self, leaves: Sequence[Array]) -> Sequence[Any]:
        """N nests from one array [N, ...] a leaf. A Discrete value is a Python int."""
        rows = [
            array.tolist()
            if isinstance(leaf, spaces.Discrete)
            else (list(array) if leaf.shape else [np.asarray(value) for value in array])
            for array, (_, leaf) in zip(leaves, self.leaves, strict=True)
        ]
        return rows[0] if self.is_leaf else [self.build(row) for row in zip(*rows, strict=True)]

    def build_space(self, leaves: Sequence[Space[Any]]) -> Space[Any]:
        """The same nest with other leaves."""

        def wrap(node: Any) -> Any:
            if isinstance(node, dict):
                return spaces.Dict([(key, wrap(child)) for key, child in node.items()])
            return spaces.Tuple(map(wrap, node)) if isinstance(node, tuple) else node

        rebuilt: Space[Any] = wrap(self.build(leaves))
        return rebuilt


def choices(leaf: Any) -> tuple[Array, Array]:
    """The sizes and first values of a Discrete or MultiDiscrete leaf, each flat."""
    sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    return np.ravel(sizes).astype(np.int64), np.ravel(leaf.start).astype(np.int64)


def choice_indices(values: Array, sizes: Array, starts: Array, label: str) -> Array:
    """[N, ...] choices as indices [N, K] from 0."""
    indices: Array = values.reshape(len(values), len(sizes)).astype(np.int64) - starts
    outside = (indices < 0) | (indices >= sizes)
    if outside.any():
        row, column = np.argwhere(outside)[0]
        low, high = starts[column], starts[column] + sizes[column] - 1
        raise MisfitError(
            f"{label} holds {indices[row, column] + low}, outside its space's {low} to {high}"
        )
    return indices


def one_hot(indices: Array, sizes: Array) -> Array:
    """Indices [N, K] as K one-hot vectors side by side."""
    hot = np.zeros((len(indices), sizes.sum()), np.float32)
    hot[np.arange(len(indices))[:, None], indices + (np.cumsum(sizes) - sizes)] = 1
    return hot

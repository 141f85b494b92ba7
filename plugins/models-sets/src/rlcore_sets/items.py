"""The items of a Sequence, or a Graph's nodes or edges, as rows of numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore import ConfigError
from rlcore.api import Array, MisfitError, ModelSettings, ObservationCodec, Settings, leaves_of

_FIXED = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class Items:
    """An item's parts lie side by side in the order of their paths, with choices one-hot."""

    def __init__(self, space: Any, settings: Settings, label: str, *, stacked: bool) -> None:
        parts = [part for _, part in leaves_of(space, (spaces.Dict, spaces.Tuple))]
        if not all(isinstance(x, _FIXED) for x in parts) or not any(map(spaces.flatdim, parts)):
            raise ConfigError(
                f"{label} has items of {space}. An item must be numbers of a fixed size: a Box, "
                "Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
            )
        plain = settings.model_copy(
            update={"max_one_hot": None, "model": ModelSettings.model_construct()}
        )
        codec = ObservationCodec(space, plain, np.zeros(0, np.int64))
        self._nest, self._leaves, self._label = codec.nest, codec.leaves, label
        self._nest.what, self._stacked = "an item", stacked or codec.nest.is_leaf
        for (path, _), leaf in zip(self._nest.leaves, self._leaves, strict=True):
            leaf.label, leaf.image = self._nest.label(path), None
        self._order = sorted(range(len(parts)), key=lambda i: self._leaves[i].key)
        self.size = sum(leaf.size for leaf in self._leaves)

    def _arrays(self, value: Any) -> list[Array]:
        """One set's items, as an array a part. An empty set has none, whatever its shape."""
        try:
            first = value
            for key in self._nest.leaves[0][0] if self._stacked and len(value) else ():
                first = first[key]
            if not len(first):
                return []
        except (LookupError, TypeError):
            raise MisfitError(f"{value!r:.80} is no set of {self._nest.space}") from None
        arrays = self._nest.from_batch(value) if self._stacked else self._nest.from_each(value)
        if any(len(x) != len(arrays[0]) for x in arrays):
            raise MisfitError(f"the items' parts have the lengths {[len(x) for x in arrays]}")
        return arrays

    def read(self, values: Sequence[Any]) -> tuple[Array, Array]:
        """The items of N sets one after another [M, size], and each set's count [N]."""
        try:
            sets = [self._arrays(value) for value in values]
            counts = np.array([len(x[0]) if x else 0 for x in sets], np.intp)
            if not counts.any():
                return np.zeros((0, self.size), np.float32), counts
            parts = [
                self._leaves[i].convert(np.concatenate([x[i] for x in sets if x]))
                for i in self._order
            ]
        except MisfitError as error:
            raise MisfitError(f"in {self._label}, {error}") from None
        return np.hstack([x.reshape(len(x), math.prod(x.shape[1:])) for x in parts]), counts

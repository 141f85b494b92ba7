"""Actions as one column, and back as the environment takes them.

A Discrete action is stored as an int64 index from 0. Any other is a float32 vector: all its choices
(as indices), then all its bits, then all its Box values. A network's outputs come in the same
order: logits, bit logits, means, and last the log standard deviations.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore._base.types import Array, Tensor
from rlcore._data.distributions import Bernoulli, Categorical, Distribution, Gaussian, Joint
from rlcore._data.ops import Ops
from rlcore._data.space_nests import Nest, choice_indices, choices, one_hot

_CHOICE, _BIT, _REAL = range(3)


def _kind(leaf: Space[Any]) -> int:
    if isinstance(leaf, spaces.Box):
        return _REAL
    return _BIT if isinstance(leaf, spaces.MultiBinary) else _CHOICE


def _flat(arrays: Sequence[Array], dtype: Any) -> Array:
    return np.concatenate([np.zeros(0, dtype), *map(np.ravel, arrays)]).astype(dtype)


def _is_open(box: Any) -> Array:
    """Bounds near the largest float mean "unbounded", and so do a wide integer's own limits."""
    largest = 1e30
    if box.dtype.kind in "iu":
        largest = float(max(np.iinfo(box.dtype).max - 1024, 2**30))
    low, high = (np.abs(x.astype(np.float64)) for x in (box.low, box.high))
    is_open: Array = np.maximum(low, high) >= largest
    return is_open


class ActionCodec:
    def __init__(self, space: Space[Any], *, normalize: bool, free_log_std: bool) -> None:
        self.nest = Nest(space, "action")
        self.is_discrete = isinstance(space, spaces.Discrete)
        self.is_box = isinstance(space, spaces.Box)
        leaves = [leaf for _, leaf in self.nest.leaves]
        self._order = sorted(range(len(leaves)), key=lambda i: _kind(leaves[i]))
        self.slices = [slice(0)] * len(leaves)
        """Where each leaf lies in the vector."""
        self.size = 0
        for i in self._order:
            self.slices[i] = slice(self.size, self.size + int(np.prod(leaves[i].shape)))
            self.size = self.slices[i].stop

        chosen = [choices(leaf) for leaf in leaves if _kind(leaf) == _CHOICE]
        self.choice_sizes = _flat([sizes for sizes, _ in chosen], np.int64)
        self.choice_starts = _flat([starts for _, starts in chosen], np.int64)
        boxes = [leaf for leaf in leaves if _kind(leaf) == _REAL]
        low = _flat([box.low for box in boxes], np.float64)
        high = _flat([box.high for box in boxes], np.float64)
        is_open = _flat([_is_open(box) for box in boxes], np.bool_)
        scaled = normalize & ~is_open & (high > low)
        floor, ceiling = np.where(scaled, low, -1), np.where(scaled, high, 1)
        self.scale, self.centre = (ceiling - floor) / 2, (ceiling + floor) / 2
        """The environment gets `value * scale + centre`, clipped to its bounds."""
        self.low, self.high = (low - self.centre) / self.scale, (high - self.centre) / self.scale
        """The bounds of the Box values, in stored units."""

        self.num_choices, self.num_reals = len(self.choice_sizes), len(low)
        self.num_bits = self.size - self.num_choices - self.num_reals
        self.num_logits = int(self.choice_sizes.sum())
        self.num_features = self.num_logits + self.num_bits + self.num_reals
        self.num_outputs = self.num_features + self.num_reals
        self.num_free = self.num_reals if free_log_std else 0
        self.shape: tuple[int, ...] = () if self.is_discrete else (self.size,)
        self.dtype = np.dtype(np.int64 if self.is_discrete else np.float32)

    def distribution(self, ops: Ops, outputs: Tensor, mask: Tensor | None = None) -> Distribution:
        """The usual distribution over this space, from `outputs` [..., num_outputs]."""
        if self.is_discrete:
            return Categorical(ops, outputs, mask)
        if self.is_box:
            return Gaussian(ops, *ops.split(outputs, [self.num_reals] * 2))
        sizes = self.choice_sizes.tolist()
        others = [size for size in (self.num_bits, self.num_reals, self.num_reals) if size]
        pieces = ops.split(outputs, sizes + others)
        masks = [None] * len(sizes) if mask is None else ops.split(mask, sizes)
        parts: list[tuple[Distribution, int | None]] = [
            (Categorical(ops, logits, allowed), None)
            for logits, allowed in zip(pieces, masks, strict=False)
        ]
        if self.num_bits:
            parts.append((Bernoulli(ops, pieces[len(sizes)]), self.num_bits))
        if self.num_reals:
            parts.append((Gaussian(ops, *pieces[-2:]), self.num_reals))
        return Joint(ops, parts)

    def decode(self, actions: Array) -> list[Array]:
        """Stored actions [N, ...] as one array a leaf of `nest`, each inside its space."""
        if self.is_discrete:
            leaf = self.nest.leaves[0][1]
            return [(actions + leaf.start).astype(leaf.dtype, copy=False)]
        values = actions.astype(np.float64)
        values[:, : self.num_choices] += self.choice_starts
        reals = values[:, self.size - self.num_reals :]
        reals *= self.scale
        reals += self.centre
        arrays = []
        for (_, leaf), where in zip(self.nest.leaves, self.slices, strict=True):
            array = values[:, where].reshape(len(values), *leaf.shape)
            if isinstance(leaf, spaces.Box):
                array = array if leaf.dtype.kind == "f" else np.rint(array)
                array = np.minimum(np.maximum(array, leaf.low), leaf.high)
                if leaf.dtype.kind in "iu":  # The largest int64 rounds up as a float.
                    array = np.minimum(array, np.nextafter(np.iinfo(leaf.dtype).max + 1.0, 0))
            arrays.append(array.astype(leaf.dtype))
        return arrays

    def each(self, actions: Array) -> Sequence[Any]:
        """Stored actions [N, ...] as N actions for the environment."""
        return self.nest.build_each(self.decode(actions))

    def convert(self, leaves: Sequence[Array]) -> Array:
        """The inverse of `decode`."""
        flat = [leaves[i].reshape(len(leaves[i]), -1) for i in self._order]
        values = np.concatenate(flat, axis=1, dtype=np.float64)
        picked = values[:, : self.num_choices]
        picked[:] = choice_indices(picked, self.choice_sizes, self.choice_starts, "action")
        reals = values[:, self.size - self.num_reals :]
        reals -= self.centre
        reals /= self.scale
        return values.astype(self.dtype).reshape(len(values), *self.shape)

    def encode(self, batch: Any) -> Array:
        """Stored actions from a list of the environment's actions, or a nest of arrays."""
        return self.convert(self.nest.from_any(batch))

    def features(self, actions: Array) -> Array:
        """[N, num_features] for a network to read: what the environment was really given."""
        values = actions.reshape(len(actions), self.size)
        first_real = self.size - self.num_reals
        parts = [
            one_hot(values[:, : self.num_choices].astype(np.int64), self.choice_sizes),
            values[:, self.num_choices : first_real],
            np.clip(values[:, first_real:], self.low, self.high),
        ]
        return np.concatenate(parts, axis=1, dtype=np.float32)

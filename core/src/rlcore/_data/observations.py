"""Observations as the columns that networks read."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space, spaces

from rlcore._base.errors import ConfigError
from rlcore._base.nests import Place
from rlcore._base.types import Array, Columns, Tensor
from rlcore._data.images import Image
from rlcore._data.numpy_ops import numpy_ops
from rlcore._data.ops import Ops
from rlcore._data.space_nests import RAGGED, MisfitError, Nest, choice_indices, choices, one_hot
from rlcore._settings.base import Settings
from rlcore._settings.section import Section

MASK_KEY, CENTRAL_KEY = "obs/action_mask", "central"
_EXACT = 2**24
"""Whole numbers up to here are exact in float32."""


def is_observation(key: str) -> bool:
    """Whether a column holds observations."""
    return key in ("obs", CENTRAL_KEY) or key.startswith("obs/")


class Leaf:
    """One observation column: an image, or float32 numbers with choices one-hot."""

    is_derived = False
    """Whether the codec's `derive` makes it from the others."""

    def __init__(self, path: Place, space: Any, settings: Any, label: str, flags: str = "") -> None:
        """With `flags` it holds rows [..., F] of one kind. That column says which are there."""
        self.key = "/".join(["obs", *map(str, path)])
        self.space, self.label, self.flags = space, label, flags
        self.is_measure = isinstance(space, spaces.Box) and self.key != MASK_KEY
        """Whether `observation_filter` applies."""
        self.image = Image.of(space, settings.model) if self.is_measure and not flags else None
        chosen = isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and self.key != MASK_KEY
        self.choices = choices(space) if chosen else None
        self.shape: tuple[int, ...] = space.shape
        self.dtype: np.dtype[Any] = np.dtype(np.float32)
        if self.image:
            self.shape, self.dtype = self.image.shape, self.image.dtype
        elif self.choices:
            self.shape = (int(self.choices[0].sum()),)
        self.size = math.prod(self.shape)
        self.as_indices = chosen and (settings.max_one_hot or math.inf) < self.size <= _EXACT
        """Whether its column holds the places of the ones, in place of the whole of `shape`."""
        self.stored_bytes = self.dtype.itemsize * (
            math.prod(space.shape) if self.as_indices else self.size
        )

    def convert(self, values: Array) -> Array:
        if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
            found = "NaN" if np.isnan(values).any() else "an infinite value"
            raise MisfitError(f"{self.label} holds {found}")
        if self.image:
            return self.image.convert(values)
        if self.choices:
            indices, sizes = choice_indices(values, *self.choices, self.label), self.choices[0]
            if self.as_indices:
                return np.asarray(indices + (np.cumsum(sizes) - sizes), np.float32)
            return one_hot(indices, sizes)
        return values.astype(np.float32, copy=False)

    def expanded(self, ops: Ops, x: Tensor) -> Tensor:
        """A column [N, K] of indices as one-hot vectors. One that is one-hot already stays."""
        if not self.choices or x.shape[-1] == self.size:
            return x
        ends = np.cumsum(self.choices[0])
        parts = []
        for column, (end, size) in enumerate(zip(ends, self.choices[0], strict=True)):
            places = ops.constant(np.arange(end - size, end, dtype=np.float32), x)
            parts.append(ops.to_float(x[:, column : column + 1] == places))
        return ops.concat(parts) if parts[1:] else parts[0]

    def model_space(self, filtered: bool) -> spaces.Box:
        low, high = self.image.bounds if self.image else (0.0, 1.0)
        if filtered and self.is_measure:
            low, high = -np.inf, np.inf
        elif self.is_measure and not self.image:
            with np.errstate(over="ignore"):
                low, high = (x.astype(np.float32) for x in (self.space.low, self.space.high))
        return spaces.Box(low, high, self.shape, np.float32)


class ObservationCodec:
    """Makes columns of observations. A plugin's subclass serves the policies that it `suits`."""

    Options: ClassVar[type[Section]] = Section
    """Its fields become keys under `model`. Each is None by default."""

    @classmethod
    def suits(cls, space: Space[Any], settings: Any) -> bool:
        return True

    def __init__(self, space: Space[Any], settings: Settings, choices: Array) -> None:
        """`choices` holds the size of each discrete choice that an action mask covers."""
        self._firsts = np.cumsum(choices) - choices
        self.nest = Nest(space, "observation")
        self.leaves = [x for part in self.nest.leaves for x in self.leaves_for(*part, settings)]
        self.keys = [leaf.key for leaf in self.leaves]
        for key in (key for key, count in Counter(self.keys).items() if count > 1):
            labels = " and ".join(leaf.label for leaf in self.leaves if leaf.key == key)
            raise ConfigError(f"{labels} would share the column {key!r}. Rename one.")
        self.has_mask = MASK_KEY in self.keys
        self.convolved = any(leaf.image and leaf.image.convolved for leaf in self.leaves)
        self.has_grid_filters = any(leaf.image and leaf.image.grid_filters for leaf in self.leaves)
        self.is_large = self.convolved or self.has_grid_filters
        """Whether policy and value share their encoder by default."""

    def leaves_for(self, path: Place, space: Any, settings: Any) -> list[Leaf]:
        """The columns that one part of the observation becomes."""
        if isinstance(space, RAGGED):
            raise ConfigError(
                f"{self.nest.label(path)} is a {type(space).__name__}. Unless observation_keys "
                "leaves it out, add from rlcore's checkout: pip install ./plugins/models-sets"
            )
        return [Leaf(path, space, settings, self.nest.label(path))]

    def columns(self, arrays: Sequence[Array]) -> Columns:
        """Those that are not derived, from the arrays of `nest`."""
        return {leaf.key: leaf.convert(x) for leaf, x in zip(self.leaves, arrays, strict=True)}

    def derive(self, ops: Ops, columns: dict[str, Tensor]) -> None:
        """Add the derived columns, and narrow the action mask. An exported policy does so too."""

    def encoder(self, plain: Callable[[Any], Any], context: Any) -> Any:
        """The `Part` that reads the columns. `plain` builds the one that `model` has."""
        return plain(context)

    def convert(
        self, leaves: Sequence[Array], last: Array | None = None, mask: Array | None = None
    ) -> Columns:
        """Columns [N, ...] from the arrays of `nest`. They may share memory with them.

        `last` [N] marks episodes' last observations, whose action mask may be empty. `mask`
        [N, choices] is one that came beside them, and narrows any that they hold.
        """
        columns = self.columns(leaves)
        if mask is not None:
            own = columns.get(MASK_KEY)
            columns[MASK_KEY] = mask if own is None else own * mask.reshape(own.shape)
        self.derive(numpy_ops, columns)
        if (mask := columns.get(MASK_KEY)) is not None:
            allowed = np.logical_or.reduceat(mask.reshape(len(mask), -1) > 0, self._firsts, axis=1)
            empty = ~allowed.all(axis=1)
            if empty.any():
                if last is None or (empty & ~last).any():
                    raise MisfitError("the action_mask is all zero for a choice")
                columns[MASK_KEY] = mask = mask.copy()
                mask[empty] = 1
        return columns

    def encode(self, batch: Any, last: Array | None = None, mask: Array | None = None) -> Columns:
        """Columns [N, ...] from a list of observations or a nest of arrays."""
        return self.convert(self.nest.from_any(batch), last, mask)

    def model_space(self, filtered: bool) -> Space[Any]:
        """The space of what a custom model is given."""
        return self.nest.build_space([leaf.model_space(filtered) for leaf in self.leaves])

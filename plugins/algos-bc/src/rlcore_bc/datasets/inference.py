"""Spaces worked out from the recorded values, for a dataset that states none."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.columns import listing
from rlcore_bc.datasets.conformance import Fields
from rlcore_bc.datasets.fields import Field
from rlcore_bc.datasets.nests import space_of

# Whole numbers that spread wider than this are amounts, not choices.
MAX_CHOICES = 1000
_SMALLEST_IMAGE = 8


class _Extent:
    """The values that one leaf has taken. Types play no part, since a CSV file has none."""

    def __init__(self, field: Field) -> None:
        self.shape = field.values.shape[1:]
        self.first_seen = field.where
        self.low: Array = field.values[0].astype(np.float64)
        self.high: Array = self.low
        self.whole = True

    def add(self, field: Field) -> None:
        values = field.values
        if values.shape[1:] != self.shape:
            if math.prod(values.shape[1:]) != 1 or math.prod(self.shape) != 1:
                raise ConfigError(
                    f"{field.where}: has shape {values.shape[1:]}, "
                    f"but {self.first_seen} has {self.shape}."
                )
            values = values.reshape(-1, *self.shape)
        self.low = np.minimum(self.low, values.min(axis=0))
        self.high = np.maximum(self.high, values.max(axis=0))
        if self.whole and values.dtype.kind == "f":
            self.whole = bool((values == np.rint(values)).all())

    def _choices(self) -> Space[Any] | None:
        start = np.minimum(self.low, 0)
        sizes = np.maximum(self.high, 0) - start + 1
        if not self.whole or sizes.max() > MAX_CHOICES:
            return None
        if sizes.size == 1:
            return spaces.Discrete(int(sizes.item()), start=int(start.item()))
        return spaces.MultiDiscrete(sizes.astype(np.int64), start=start.astype(np.int64))

    def observation_space(self) -> Space[Any]:
        if not self.shape and (choices := self._choices()) is not None:
            return choices
        is_picture = len(self.shape) in (2, 3) and sorted(self.shape)[-2] >= _SMALLEST_IMAGE
        if is_picture and self.low.min() >= 0:
            if self.whole and 1 < self.high.max() <= 255:
                return spaces.Box(0, 255, self.shape, np.uint8)
            if self.high.max() <= 1:
                return spaces.Box(0, 1, self.shape, np.float32)
        return spaces.Box(-np.inf, np.inf, self.shape or (1,), np.float32)

    def action_space(self, normalized: bool) -> Space[Any]:
        if normalized:
            return spaces.Box(-1, 1, self.shape or (1,), np.float32)
        if (choices := self._choices()) is not None:
            return choices
        low, high = (np.atleast_1d(bound).astype(np.float32) for bound in (self.low, self.high))
        margin = np.where(low == high, np.maximum(1, abs(low)), 0).astype(np.float32)
        return spaces.Box(low - margin, high + margin)


class Inference:
    """Follows the observations, or the actions, through a whole dataset."""

    def __init__(self) -> None:
        self._extents: dict[str, _Extent] = {}

    def add(self, fields: Fields) -> None:
        if not self._extents:
            self._extents = {path: _Extent(field) for path, field in fields.items()}
        if fields.keys() != self._extents.keys():
            earlier = next(iter(self._extents.values())).first_seen
            raise ConfigError(
                f"{next(iter(fields.values())).where}: has the parts {listing(list(fields))}, "
                f"but {earlier} has {listing(list(self._extents))}."
            )
        for path, field in fields.items():
            self._extents[path].add(field)

    def observation_space(self) -> Space[Any]:
        return space_of({path: seen.observation_space() for path, seen in self._extents.items()})

    def action_space(self, normalized: bool, observations: "Inference") -> Space[Any]:
        space = space_of({path: e.action_space(normalized) for path, e in self._extents.items()})
        mask = observations._extents.get("action_mask")
        # A mask also counts the choices that were never made.
        if mask and isinstance(space, spaces.Discrete) and math.prod(mask.shape) > space.n:
            return spaces.Discrete(math.prod(mask.shape), start=int(space.start))
        return space

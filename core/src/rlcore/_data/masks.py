"""Action masks that come beside their observations, as a column of flags."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcore._base.nests import children, leaves_of
from rlcore._base.types import Array
from rlcore._data.space_nests import NESTS, MisfitError, choices


def _options(space: Space[Any]) -> list[Any]:
    """What each flag of a mask stands for."""
    return [
        (path, i, start + value)
        for path, leaf in leaves_of(space, NESTS)
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
        for i, (size, start) in enumerate(zip(*choices(leaf), strict=True))
        for value in range(size)
    ]


def _flags(mask: Any, space: Space[Any]) -> Array:
    """From flags in a row, or from the nest of them that Gymnasium's `sample` takes."""
    if mask is None:
        return np.ones(len(_options(space)))
    if isinstance(mask, Mapping) or (isinstance(space, spaces.Tuple) and not np.isscalar(mask[0])):
        return np.concatenate([_flags(mask[key], part) for key, part in children(space, NESTS)])
    is_plain = isinstance(mask, np.ndarray) or np.isscalar(mask[0])
    return np.ravel(mask) if is_plain else np.hstack([part for _, part in leaves_of(mask)])


class MaskReader:
    """Takes masks for the actions of `given`. The policy's, `used`, may be fewer or reordered."""

    def __init__(self, given: Space[Any], used: Space[Any]) -> None:
        self._space, places = given, {option: i for i, option in enumerate(_options(given))}
        self._places = np.array([places[option] for option in _options(used)], np.intp)
        self._all = np.ones(len(places))

    def __call__(self, masks: Sequence[Any]) -> Array:
        """[N, choices] from N masks. None allows everything."""
        rows = np.array([self._all if mask is None else self._row(mask) for mask in masks])
        if not (rows >= 0).all():
            raise MisfitError(f"an action mask holds {rows.min()}. Give 1 to allow and 0 to forbid")
        return (rows[:, self._places] > 0).astype(np.float32)

    def _row(self, mask: Any) -> Array:
        with suppress(LookupError, TypeError, ValueError):
            flags = _flags(mask, self._space)
            if flags.shape == self._all.shape and flags.dtype.kind in "biuf":
                return flags
        raise MisfitError(
            f"the action mask {mask!r:.80} does not fit {self._space}, which has {len(self._all)} "
            "discrete choices. Give one flag for each. To mask bits, make them a MultiDiscrete"
        )

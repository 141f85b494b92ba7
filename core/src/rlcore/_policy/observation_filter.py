"""Standardise observations by their running means and variances: `observation_filter`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.types import Array, Tensor, Weights
from rlcore._data.observations import CENTRAL_KEY
from rlcore._data.ops import Ops
from rlcore._data.spaces import Spaces

PREFIX = "filter/"
AUTO_PREFIX = f"{PREFIX}auto/"
_LIMIT = 10.0
"""Deviations from the mean that the network is shown."""
_MEASURED_LIMIT = 100.0
"""Deviations that `auto` measures, so that one wild value does not erase its feature."""


class Moments(NamedTuple):
    samples: float
    mean: Array
    var: Array


class _Column(NamedTuple):
    shape: tuple[int, ...]
    scale: float = 1.0
    shift: float = 0.0
    """The filter is given `stored * scale + shift`."""
    flags: str = ""
    """The column that says which of its rows are there. They share their statistics."""


def _columns(spaces: Spaces, kind: str) -> dict[str, _Column]:
    if kind == "NoFilter":
        return {}
    leaves = [leaf for leaf in spaces.observations.leaves if leaf.is_measure]
    if kind == "auto":
        leaves = [x for x in leaves if not x.image or x.image.is_grid or not x.image.has_pixels]
    elif not leaves:
        raise ConfigError(
            f"observation_filter standardises Box observations, and {spaces.observation_space} "
            "has none. Set it to NoFilter."
        )
    columns = {
        leaf.key: _Column(leaf.shape, *(leaf.image.scale, leaf.image.shift) if leaf.image else ())
        for leaf in leaves
    }
    columns |= {x.key: _Column(x.shape[-1:], flags=x.flags) for x in leaves if x.flags}
    if kind == "auto" and spaces.previous_size:
        columns["previous"] = _Column((spaces.previous_size,))
    if spaces.central_size:
        columns[CENTRAL_KEY] = _Column((spaces.central_size,))
    return columns


class ObservationFilter:
    """It holds no statistics itself. `kind` is a value of `observation_filter`."""

    def __init__(self, spaces: Spaces, kind: str) -> None:
        self.columns, self._auto = _columns(spaces, kind), kind == "auto"
        prefix = AUTO_PREFIX if self._auto else PREFIX
        self._names = {key: [f"{prefix}{key}/{x}" for x in Moments._fields] for key in self.columns}
        self._used = {key: (f"{prefix}{key}/centre", f"{prefix}{key}/unit") for key in self.columns}

    def initial(self) -> Weights:
        weights: Weights = {}
        for key, (shape, *_) in self.columns.items():
            first = np.zeros(()), np.zeros(shape), np.ones(shape)
            weights.update(zip(self._names[key], first, strict=True))
        return weights

    def _held(self, weights: Mapping[str, Array], key: str) -> Moments:
        samples, mean, var = (weights[name] for name in self._names[key])
        return Moments(float(samples), mean, var)

    def measure(
        self, weights: Mapping[str, Array], fragment: Mapping[str, Array]
    ) -> dict[str, Moments]:
        """The moments of a fragment's valid rows."""
        found: dict[str, Moments] = {}
        real = fragment["valid"]
        for key, (shape, scale, shift, flags) in self.columns.items():
            valid = np.flatnonzero((fragment[flags][: len(real)].T * real.T).T if flags else real)
            if not len(valid):
                continue
            # Each feature's values side by side, where NumPy reduces them several times faster.
            rows = fragment[key].reshape(-1, *shape).take(valid, 0).reshape(len(valid), -1)
            values = np.array(rows.T, np.float64, order="C")
            samples, mean, var = self._held(weights, key)
            if self._auto and samples and (scale, shift) == (1, 0):
                reach = _MEASURED_LIMIT * np.sqrt(np.abs(var))
                reach = np.where((var > 0) & ~_is_flag(mean, var), reach, np.inf)
                low, high = ((mean + side).reshape(-1, 1) for side in (-reach, reach))
                np.minimum(np.maximum(values, low, out=values), high, out=values)
            mean = values.sum(1) / len(valid)
            values -= mean[:, None]
            var = np.einsum("ij,ij->i", values, values) / len(valid)
            moments = mean * scale + shift, var * scale**2
            found[key] = Moments(len(valid), *(x.reshape(shape) for x in moments))
        return found

    def merge(self, weights: Weights, measured: Mapping[str, Moments]) -> None:
        """Fold moments into the statistics among `weights` (the pairwise update of Chan et al.)."""
        for key, new in measured.items():
            samples, mean, var = self._held(weights, key)
            share, gap = new.samples / (samples + new.samples), new.mean - mean
            var = (1 - share) * var + share * new.var + share * (1 - share) * gap**2
            merged = samples + new.samples, mean + share * gap, var
            weights.update(zip(self._names[key], map(np.asarray, merged), strict=True))

    def constants(self, weights: Mapping[str, Array]) -> Weights:
        """What `apply` reads. Statistics are merged in float64, and used in float32."""
        held = {key: self._held(weights, key) for key in self.columns}
        varies = any(moments.var.any() for moments in held.values())
        constants: Weights = {}
        for key, (_, mean, var) in held.items():
            if not self._auto:
                pair = mean, np.sqrt(var.astype(np.float32) + 1e-8)
            elif varies:
                pair = _centre_and_unit(mean, np.abs(var))
            else:  # Inputs that were all 0 would leave a ReLU network nothing to learn with.
                pair = np.zeros_like(mean), np.where(mean == 0, 1, mean)
            names = self._used[key]
            constants |= {k: np.asarray(x, np.float32) for k, x in zip(names, pair, strict=True)}
        return constants

    def changes(
        self, before: Mapping[str, Array], after: Mapping[str, Array], least: int
    ) -> dict[str, tuple[Array, Array]]:
        """By column, a factor and a shift that turn its new standardised values into the old.

        A column that rested on under `least` samples is left out, and a feature whose new values
        lie mostly beyond the old limits gets 1 and 0: the network never saw those as they are.
        """
        found = {}
        constants = self.constants(before), self.constants(after)
        for key, names in self._used.items():
            if self._held(before, key).samples >= least:
                (c0, u0), (c1, u1) = (
                    [x[n].ravel().astype(float) for n in names] for x in constants
                )
                factor, shift = np.where(np.isinf(u1), 0, u1) / u0, (c1 - c0) / u0
                is_kept = np.maximum(np.abs(factor), np.abs(shift)) <= _LIMIT
                found[key] = np.where(is_kept, factor, 1), shift * is_kept
        return found

    def apply(self, ops: Ops, constants: Mapping[str, Tensor], inputs: dict[str, Tensor]) -> None:
        for key, (centre, unit) in self._used.items():
            if key in inputs:
                x = (inputs[key] - constants[centre]) / constants[unit]
                inputs[key] = ops.clip(x, -_LIMIT, _LIMIT)


def _is_flag(mean: Array, var: Array) -> Array:
    """Whether a feature has only been 0 or 1, as its variance is then mean (1 - mean)."""
    found: Array = np.abs(var - mean * (1 - mean)) <= 1e-6 * var
    return found


def _centre_and_unit(mean: Array, var: Array) -> tuple[Array, Array]:
    """No constant is added to the variance, as that would be a unit of its own.

    A flag is left as it is. Any other feature that has never moved shows as 0.
    """
    is_flag, unit = _is_flag(mean, var), np.where(var > 1e-50, np.sqrt(var), np.inf)
    return np.where(is_flag, 0, mean), np.where(is_flag, 1, unit)

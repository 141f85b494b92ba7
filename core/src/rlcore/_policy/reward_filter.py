"""The scale of returns, in which values are learned: `reward_filter`.

It is the root mean square of the discounted sum of past rewards, taken at the steps that are
rewarded. Steps without a reward do not count, so a rare reward is not blown up. Nothing is
subtracted, as that would change what an episode's end is worth.

A rare large reward counts in full, in training and in the scale, since the mean return may rest on
it. Only what looks like a glitch does not: a reward over 10,000 times the *usual peak*, which is
the third largest size so far. One that keeps coming so becomes usual the third time.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rlcore._base.types import Array, Columns, Weights
from rlcore._policy.observation_filter import PREFIX
from rlcore.interfaces.units import Units

REWARDS_PREFIX = f"{PREFIX}rewards/"
SCALE = f"{REWARDS_PREFIX}scale"
_LARGEST, _COUNT, _SQUARE = (REWARDS_PREFIX + x for x in ("largest", "count", "square"))
_KEPT = 128
GLITCH_PEAKS = 10_000
"""A reward of more usual peaks than this is trained on as one usual peak."""
_MEMORY = 200_000
"""Rewarded steps over which the scale forgets, so that it follows returns that shrink."""


class Rewards(NamedTuple):
    """What a fragment showed."""

    largest: Array
    steps: float
    """How many were rewarded."""
    square: float
    peak: float
    """The usual peak that limited `square`."""


def _joined(largest: Array, more: Array) -> Array:
    """The largest of both, in rising order."""
    more = more[more > largest[0]]
    return np.sort(np.concatenate([largest, more]))[-_KEPT:] if len(more) else largest


def _peak(largest: Array) -> float:
    return float(largest[-min(max(int(np.count_nonzero(largest)), 1), 3)])


def usual_peak(weights: Mapping[str, Array]) -> float:
    return _peak(weights[_LARGEST])


class RewardFilter:
    def __init__(self, units: Units) -> None:
        self._size, self._reach = units.size, units.reach

    def initial(self) -> Weights:
        return {_LARGEST: np.zeros(_KEPT), _COUNT: np.zeros(()), _SQUARE: np.zeros(())}

    def has_measured(self, weights: Mapping[str, Array]) -> bool:
        return bool(weights[_SQUARE] > 0)

    def scale(self, weights: Mapping[str, Array]) -> float:
        """It is 1 until there has been a reward."""
        square = float(weights[_SQUARE])
        return max(math.sqrt(square), 1e-30) if square > 0 else 1.0

    def constants(self, weights: Mapping[str, Array]) -> Weights:
        return {SCALE: np.array(self.scale(weights), np.float32)}

    def merge(self, weights: Weights, new: Rewards) -> None:
        held = Rewards(
            weights[_LARGEST],
            float(weights[_COUNT]),
            float(weights[_SQUARE]),
            _peak(weights[_LARGEST]),
        )
        new = new._replace(square=new.square / self._size**2)
        largest = _joined(held.largest, new.largest)
        peak = _peak(largest)
        # Where the very first reward was an outlier, it passed for usual until others came.
        parts = [x for x in (held, new) if x.steps > 0 and x.peak <= GLITCH_PEAKS * peak]
        count = sum(x.steps for x in parts)
        square = (
            sum(x.steps * x.square for x in parts) / count if parts else (peak / self._size) ** 2
        )
        least = largest[largest <= GLITCH_PEAKS * peak][-1] / self._reach
        weights[_LARGEST], weights[_SQUARE] = largest, np.array(max(square, least**2))
        weights[_COUNT] = np.array(float(min(count, _MEMORY)))


def limited(weights: Mapping[str, Array], rewards: Array) -> Array:
    """The rewards to train on."""
    sizes = np.abs(rewards)
    if sizes.max() <= GLITCH_PEAKS * usual_peak(weights):
        return rewards
    peak = _peak(_joined(weights[_LARGEST], sizes.ravel()))
    return np.where(sizes > np.float64(GLITCH_PEAKS * peak), np.sign(rewards) * peak, rewards)


class RewardMeter:
    """A worker's side: it carries each sequence's discounted sum from fragment to fragment."""

    def __init__(self, gamma: float) -> None:
        self._gamma, self._peak = min(gamma, 0.999), 0.0
        self._sums: Array = np.zeros(0)

    def measure(
        self, weights: Mapping[str, Array], fragment: Columns, trained: Array
    ) -> Rewards | None:
        """`trained` is what the loss gets in place of the fragment's own rewards."""
        sizes = np.abs(fragment["rewards"] * fragment["valid"])
        peak = _peak(_joined(weights[_LARGEST], sizes.ravel()))
        sums = np.multiply(trained, fragment["valid"], dtype=np.float64)
        if self._peak > GLITCH_PEAKS * peak:
            self._sums = np.zeros(0)
        if self._sums.shape != sums.shape[1:]:  # A game's fragments differ in width.
            self._sums = np.resize(self._sums, sums.shape[1:])
        rewarded, carried = sums != 0, self._sums
        # A truncated episode is bootstrapped, so its values are those of one that goes on.
        for row, discount in zip(sums, self._gamma * (fragment["terminated"] == 0), strict=True):
            row += carried
            carried = row * discount
        self._sums, self._peak, counted = carried, peak, sums[rewarded]
        if not len(counted):
            return None
        larger = sizes[sizes > weights[_LARGEST][0]]
        square = float(counted @ counted) / len(counted)
        return Rewards(np.sort(larger)[-_KEPT:], len(counted), square, peak)

"""Fitted Q evaluation (Le et al. 2019), as ridge regression on bumps around logged steps.

As the features are fixed, each round of fitting is one product with a small matrix, so a return of
a thousand steps costs no more than a pass over the logs. Each fit has its own bumps and its own
random weights on the steps, and the fits' spread shows what the logs leave open.
"""

import math
import os
from collections.abc import Iterator

import numpy as np

from rlcore.api import Array
from rlcore_bc.estimating.evidence import Evidence

_E = lambda k, d: float(os.environ.get(k, d))
_BUMPS, _NEIGHBOUR, _ROWS = int(_E("D", 512)), int(_E("K", 8)), 4096
"""A bump reaches about as far as its eighth nearest."""
_REAL, _CHOICE = _E("A", 0.5), _E("C", 0.5)
"""What an action's numbers weigh in a distance, beside the observation's deviations."""
_RIDGES = _E("R", 1e-4) * 10.0 ** np.arange(8)
"""The first is taken with which the values stay among the returns that are possible."""
_NEGLIGIBLE, _MOST_ROUNDS = 1e-4, 10_000


class _Bumps:
    def __init__(self, points: Array, rng: np.random.Generator) -> None:
        some = np.unique(points[rng.integers(len(points), size=4 * _BUMPS)], axis=0)
        self._centres = rng.permutation(some)[:_BUMPS]
        gaps = np.sort(self._squared_gaps(self._centres), axis=1)
        self._sharpness = 1 / np.maximum(gaps[:, min(_NEIGHBOUR, len(gaps) // 16 + 1, len(gaps) - 1)], 1e-4)

    def _squared_gaps(self, points: Array) -> Array:
        gaps: Array = points @ (-2 * self._centres.T)
        gaps += (self._centres**2).sum(1)
        gaps += (points**2).sum(1, keepdims=True)
        return gaps

    def __call__(self, points: Array) -> Array:
        """Each row sums to 1, so far from the logs a value is that of the nearest bumps."""
        x = self._squared_gaps(points)
        x *= -self._sharpness
        x -= x.max(1, keepdims=True)
        np.exp(np.maximum(x, -20, out=x), out=x)  # Products of smaller ones would be slow.
        x /= x.sum(1, keepdims=True)
        return x


class FittedQ:
    def __init__(
        self, evidence: Evidence, gamma: float, horizon: float, fits: int, seed: int
    ) -> None:
        self._evidence, self._gamma, self._horizon = evidence, gamma, horizon
        fades = math.log(_NEGLIGIBLE) / math.log(gamma) if 0 < gamma < 1 else gamma * _MOST_ROUNDS
        self._rounds = int(min(horizon, fades + 1, _MOST_ROUNDS))
        steps, rng = evidence.steps, np.random.default_rng(seed)
        rewards, length = evidence.rewards[steps], (gamma ** np.arange(self._rounds)).sum()
        lengths = (1, length) if evidence.terminated.any() else (length,)
        ends = np.outer([rewards.min(), rewards.max()], lengths)
        self.low, self.high = float(ends.min()), float(ends.max())
        """No return lies outside these."""
        # Every step has the same weight in all the fits together.
        weights = fits * rng.dirichlet(np.ones(fits), len(steps)).T
        some = np.sort(rng.permutation(steps)[: 40 * _BUMPS])
        points = np.vstack([self._points(some, x) for x in (evidence.logged, evidence.chosen)])
        self._fits = [self._fit(_Bumps(points, rng), x) for x in weights]

    def _points(self, rows: Array, actions: Array) -> Array:
        is_choice = np.arange(actions.shape[1]) < self._evidence.num_choices
        scaled = actions[rows] * np.where(is_choice, _CHOICE, _REAL)
        return np.hstack([self._evidence.states[rows], scaled], dtype=np.float32)

    def _pairs(self, bumps: _Bumps) -> Iterator[tuple[slice, Array, Array]]:
        """Some of the steps, their features, and the discounted ones of what the policy does next."""
        evidence = self._evidence
        for start in range(0, len(evidence.steps), _ROWS):
            rows = evidence.steps[part := slice(start, start + _ROWS)]
            later = bumps(self._points(rows + 1, evidence.chosen))
            later *= np.float32(self._gamma) * ~evidence.terminated[rows, None]
            yield part, bumps(self._points(rows, evidence.logged)), later

    def _fit(self, bumps: _Bumps, weights: Array) -> tuple[_Bumps, Array]:
        """With the bumps, their values for each number of steps that may be left."""
        rewards = self._evidence.rewards[self._evidence.steps]
        own: Array = np.zeros(())
        onward = earned = own
        for part, now, later in self._pairs(bumps):
            weighted = now.T * np.float32(weights[part])
            own, onward = own + weighted @ now, onward + weighted @ later
            earned = earned + weighted @ np.float64(rewards[part])
        # Rounding must not make or lose value, as it is summed over all the rounds.
        mass, size = own.sum(1), len(own)
        starts = bumps(self._points(self._evidence.firsts[:_ROWS], self._evidence.chosen))
        margin = 0.05 * (self.high - self.low) + 1e-3 * abs(self.high)
        for ridge in _RIDGES:
            # It draws each bump's value toward those of the bumps that it overlaps.
            smoothness = np.diag(mass) - own + 1e-6 * mass.mean() * (np.eye(size) - 1 / size)
            solved = np.linalg.solve(
                own + min(ridge, 1) * smoothness, np.column_stack([earned, onward])
            )
            values, step = np.zeros((self._rounds + 1, size)), np.ascontiguousarray(solved[:, 1:])
            with np.errstate(over="ignore", invalid="ignore"):
                for left in range(self._rounds):
                    values[left + 1] = solved[:, 0] + step @ values[left]
                found = np.quantile(starts @ values[-1], [0.05, 0.95])
            if ridge >= 1 or self.low - margin <= found[0] <= found[1] <= self.high + margin:
                break
        if os.environ.get("V"):
            print(ridge, end=" ")
        return bumps, values

    def first_values(self) -> Array:
        """[fits, starts]."""
        evidence = self._evidence
        parts = np.array_split(evidence.firsts, -(-len(evidence.firsts) // _ROWS))
        points = [self._points(rows, evidence.chosen) for rows in parts]
        found = [np.concatenate([f(x) @ values[-1] for x in points]) for f, values in self._fits]
        return np.clip(found, self.low, self.high)

    def errors(self) -> Array:
        """For each row, its reward and next value less its own value, as the fits' mean."""
        evidence, found = self._evidence, np.zeros(len(self._evidence.rewards))
        steps, episodes = evidence.steps, evidence.episodes
        left = self._horizon - (steps - np.searchsorted(episodes, episodes[steps]))
        now_left, later_left = (np.clip(x, 0, self._rounds).astype(int) for x in (left, left - 1))
        for bumps, values in self._fits:
            for part, now, later in self._pairs(bumps):
                gain = (later * values[later_left[part]] - now * values[now_left[part]]).sum(1)
                found[steps[part]] += (evidence.rewards[steps[part]] + gain) / len(self._fits)
        return found

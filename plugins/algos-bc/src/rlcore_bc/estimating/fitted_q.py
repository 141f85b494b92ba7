"""Fitted Q evaluation (Le et al. 2019), as ridge regression on bumps around logged states.

An action's value is its state's, plus what straying from the policy's action adds there. As these
features are fixed, each round of fitting is one product with a small matrix, so a long return costs
no more than a pass over the logs. Each fit has its own bumps and its own random weights on the
steps, and the fits' spread shows what the logs leave open.
"""

import math
from collections.abc import Iterator

import numpy as np

from rlcore.api import Array
from rlcore_bc.estimating.evidence import Evidence

_FOR_STATES, _FOR_ACTIONS, _ROWS = 400, 300, 4096
"""The most features of each kind, and the steps whose features are made at once."""
_OVERLAP = 1 / 16
"""The share of the other bumps that lie within a bump's reach."""
_RIDGES = 1e-4, 1e-3, 1e-2, 1e-1, 1.0
"""A fit takes the first under which its rounds do not run away."""
_NEGLIGIBLE, _MOST_ROUNDS = 1e-4, 10_000


class _Bumps:
    def __init__(self, states: Array, count: int, rng: np.random.Generator) -> None:
        some = np.unique(states[rng.integers(len(states), size=8 * count)], axis=0)
        self._centres = rng.permutation(some)[:count]
        self.count = len(self._centres)
        reach = np.sort(self._squared_gaps(self._centres), axis=1)[:, int(_OVERLAP * self.count)]
        self._sharpness = 1 / np.maximum(reach, 1e-3)

    def _squared_gaps(self, states: Array) -> Array:
        gaps: Array = states @ (-2 * self._centres.T)
        gaps += (self._centres**2).sum(1)
        gaps += (states**2).sum(1, keepdims=True)
        return gaps

    def __call__(self, states: Array) -> Array:
        """Each row sums to 1, so far from the logs a value is that of the nearest bumps."""
        x = self._squared_gaps(states)
        x *= -self._sharpness
        x -= x.max(1, keepdims=True)
        np.exp(np.maximum(x, -20, out=x), out=x)  # Products of smaller ones would be slow.
        x /= x.sum(1, keepdims=True)
        return x


class _Features:
    def __init__(self, evidence: Evidence, rng: np.random.Generator) -> None:
        self._evidence, states = evidence, evidence.states[evidence.steps]
        width = self._strays(evidence.steps[:1], evidence.logged).shape[1]
        self.of_state = _Bumps(states, min(_FOR_STATES, len(states) // 8 + 1), rng)
        self._of_action = _Bumps(states, min(_FOR_ACTIONS, len(states) // 10) // width or 1, rng)

    def _strays(self, rows: Array, actions: Array) -> Array:
        gaps = actions[rows] - self._evidence.greedy[rows]
        reals = gaps[:, self._evidence.num_choices :]
        return np.hstack([gaps, (reals**2).mean(1, keepdims=True)]) if reals.size else gaps

    def __call__(self, rows: Array, actions: Array) -> Array:
        states = self._evidence.states[rows]
        both = self._strays(rows, actions)[:, :, None] * self._of_action(states)[:, None]
        return np.hstack([self.of_state(states), both.reshape(len(rows), -1)], dtype=np.float32)


class FittedQ:
    def __init__(
        self, evidence: Evidence, gamma: float, horizon: float, fits: int, seed: int
    ) -> None:
        self._evidence, self._gamma, self._horizon = evidence, gamma, horizon
        fades = math.log(_NEGLIGIBLE) / math.log(gamma) if 0 < gamma < 1 else gamma * _MOST_ROUNDS
        self._rounds = int(min(horizon, fades + 1, _MOST_ROUNDS))
        rng, rewards = np.random.default_rng(seed), evidence.rewards[evidence.steps]
        self.longest = longest = float((gamma ** np.arange(self._rounds)).sum())
        """The discounted steps of the longest episode."""
        lengths = (1, longest) if evidence.terminated.any() else (longest,)
        ends = np.outer([rewards.min(), rewards.max()], lengths)
        self.low, self.high = float(ends.min()), float(ends.max())
        """No return lies outside these."""
        # Where nothing ends, the mean reward is summed exactly, and rounding spares the rest.
        self._centre = 0.0 if evidence.terminated.any() else float(rewards.mean(dtype=np.float64))
        self._offset = self._centre * longest
        self._rewards = rewards.astype(np.float64) - self._centre
        self._largest = np.abs(self._rewards).max() * longest
        # Every step has the same weight in all the fits together.
        weights = fits * rng.dirichlet(np.ones(fits), len(rewards)).T
        self._fits = [self._fit(_Features(evidence, rng), x) for x in weights]

    def _pairs(self, features: _Features) -> Iterator[tuple[slice, Array, Array]]:
        """Some of the steps, their features, and the discounted ones of the policy's next step."""
        evidence = self._evidence
        for start in range(0, len(evidence.steps), _ROWS):
            rows = evidence.steps[part := slice(start, start + _ROWS)]
            later = features(rows + 1, evidence.chosen)
            later *= np.float32(self._gamma) * ~evidence.terminated[rows, None]
            yield part, features(rows, evidence.logged), later

    def _fit(self, features: _Features, weights: Array) -> tuple[_Features, Array]:
        """With the features, their factors for each number of steps that may be left."""
        own = onward = earned = np.zeros(())
        for part, now, later in self._pairs(features):
            weighted = now.T * weights[part].astype(np.float32)
            own, onward = own + weighted @ now, onward + weighted @ later
            earned = earned + weighted @ self._rewards[part]
        # This draws a bump's value toward those that it overlaps, and an action's toward nothing.
        bumps, penalty = slice(features.of_state.count), np.diag(own.diagonal() + 1e-3)
        penalty[bumps, bumps] = np.diag(own[bumps, bumps].sum(1) + 1e-3) - own[bumps, bumps]
        steps = self._evidence.steps
        probes = features(steps[:: len(steps) // 256 + 1], self._evidence.chosen)
        for ridge in _RIDGES:
            solved = np.linalg.solve(own + ridge * penalty, np.column_stack([earned, onward]))
            factors, back = np.zeros((self._rounds + 1, len(own))), solved[:, 1:].copy()
            for left in range(self._rounds):
                factors[left + 1] = np.clip(solved[:, 0] + back @ factors[left], -1e30, 1e30)
            travelled = np.abs(np.diff(factors @ probes.T, axis=0)).sum(0)
            if np.quantile(travelled, 0.9) <= 1.1 * self._largest:
                break
        return features, factors

    def first_values(self) -> Array:
        """[fits, starts]."""
        firsts, chosen = self._evidence.firsts, self._evidence.chosen
        parts = np.array_split(firsts, -(-len(firsts) // _ROWS))
        found = [
            np.hstack([f(x, chosen) @ factors[-1] for x in parts]) for f, factors in self._fits
        ]
        return np.asarray(np.clip(np.add(found, self._offset), self.low, self.high))

    def errors(self) -> Array:
        """For each row, its reward and next value less its own value, as the fits' mean."""
        steps, episodes = self._evidence.steps, self._evidence.episodes
        left = self._horizon - (steps - np.searchsorted(episodes, episodes[steps]))
        before, after = (np.clip(x, 0, self._rounds).astype(int) for x in (left, left - 1))
        found = np.zeros(len(episodes))
        for features, factors in self._fits:
            for part, now, later in self._pairs(features):
                gain = (later * factors[after[part]] - now * factors[before[part]]).sum(1)
                found[steps[part]] += (self._rewards[part] + gain) / len(self._fits)
        return found

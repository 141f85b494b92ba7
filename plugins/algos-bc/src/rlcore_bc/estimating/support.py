"""Whether the logs show what a policy would do, in the states that it would come to.

Episodes are stitched from logged steps (Fonteneau et al. 2013): from each state, the nearest logged
step with about the policy's action is followed. Where none is near, the logs do not say. A step
that was not near serves an episode once, or one that leads back would be taken for ever.
"""

import numpy as np

from rlcore.api import Array
from rlcore_bc.estimating.evidence import Evidence

_CHAINS, _LONGEST, _MOST_STEPS, _PROBES = 64, 200, 30_000, 256
_NEAR, _USUAL = 0.4, 0.99
"""A step is near if it is within this many deviations, or as near as so many of the logged steps
are to one of another episode."""
_OTHER_CHOICE = 5.0
"""It puts a step with another choice beyond any that is near."""


def action_distance(evidence: Evidence) -> float:
    """At the logged steps: the mean share of an action's range, where another choice is all."""
    gaps = np.abs(evidence.chosen - evidence.logged)[evidence.steps] / 2
    choices, reals = np.split(gaps, [evidence.num_choices], axis=1)
    return float(np.column_stack([choices.any(1)] * bool(choices.size) + [reals]).mean())


def unsupported_share(evidence: Evidence, gamma: float, horizon: float, seed: int) -> float:
    """Of the policy's steps, discounted, those that no logged step is near."""
    rng = np.random.default_rng(seed)
    steps = rng.permutation(evidence.steps)[:_MOST_STEPS]
    logged = _points(evidence, evidence.logged, steps)
    halves, across = 0.5 * (logged * logged).sum(1), np.ascontiguousarray(logged.T)

    def nearest(points: Array, handicaps: Array) -> tuple[Array, Array]:
        scores = points @ across
        scores -= handicaps
        places = scores.argmax(1)
        return places, np.linalg.norm(points - logged[places], axis=1)

    groups = evidence.episodes[steps] if evidence.episodes[-1] else steps
    is_own = groups[:_PROBES, None] == groups
    _, gaps = nearest(logged[:_PROBES], np.where(is_own, np.inf, halves))
    near = np.clip(np.quantile(gaps, _USUAL), _NEAR, _OTHER_CHOICE)

    rows, missing, total = np.resize(rng.permutation(evidence.firsts), _CHAINS), 0.0, 0.0
    handicaps = np.tile(halves, (_CHAINS, 1))
    for step in range(int(min(horizon, _LONGEST))):
        # The noise picks among steps that are alike.
        noise = 1e-3 * rng.random(len(steps), np.float32)
        places, gaps = nearest(_points(evidence, evidence.chosen, rows), handicaps + noise)
        handicaps[gaps > near, places[gaps > near]] = np.inf
        missing += gamma**step * np.count_nonzero(gaps > near)
        total += gamma**step * len(rows)
        if not (goes_on := ~evidence.terminated[steps[places]]).all():
            handicaps = handicaps[goes_on]
        rows = steps[places[goes_on]] + 1
        if not len(rows) or gamma**step < 0.01:
            break
    return missing / total


def _points(evidence: Evidence, actions: Array, rows: Array) -> Array:
    """The distance of two states, or of two Box actions, is the root mean square of their gaps."""
    choices, reals = np.split(actions[rows], [evidence.num_choices], axis=1)
    means = [x / max(x.shape[1], 1) ** 0.5 for x in (evidence.states[rows], reals)]
    return np.hstack([*means, _OTHER_CHOICE * choices])

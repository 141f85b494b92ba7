"""What a handful of seeds can tell (Agarwal et al. 2021). The draws are seeded."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from rlcore.api import Array

_DRAWS = 10_000
_LEVEL = 0.05


def interquartile_mean(scores: Array) -> Array:
    """Along the last axis, without the lowest and the highest quarter, in whole seeds."""
    count = scores.shape[-1]
    mean: Array = np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)
    return mean


def interval(scores: Array) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of their interquartile mean."""
    resampled = np.random.default_rng(0).choice(scores, (_DRAWS, len(scores)))
    low, high = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
    return float(low), float(high)


def share_ahead(ours: Array, theirs: Array) -> float:
    """Of all pairs of one seed from each. A tie counts half."""
    return float(np.sign(ours[:, None] - theirs).mean() + 1) / 2


def chance_of_lead(ours: Array, theirs: Array) -> float:
    """How often seeds that are dealt to two groups at random lie as far apart, either way.

    This is the Mann-Whitney test. Unlike a bootstrap, it stays honest with very few seeds.
    """
    pooled, count = np.concatenate([ours, theirs]), len(ours)
    ranks = np.sign(pooled[:, None] - pooled).sum(1)
    as_far = np.abs(ranks[_dealings(len(pooled), count)].sum(1)) >= abs(ranks[:count].sum())
    return float(as_far.mean())


@lru_cache(maxsize=4)
def _dealings(total: int, count: int) -> Array:
    """Ways to pick `count` seeds: all, or a sample. The first is the way they really fell."""
    if math.comb(total, count) <= _DRAWS:
        return np.array(list(itertools.combinations(range(total), count)))
    ways = np.tile(np.arange(total), (_DRAWS, 1))
    ways[1:] = np.random.default_rng(0).permuted(ways[1:], axis=1)
    return ways[:, :count]


def level_for(groups: int) -> float:
    """The p that a lead must reach. Any pair could have been the one with the best group in it."""
    return _LEVEL / math.comb(groups, 2)


def verdicts(ranked: Sequence[Array]) -> list[dict[str, float]]:
    """For each group's scores after the first group's, whether it is behind those."""
    found = []
    for other in ranked[1:]:
        ahead, chance = share_ahead(ranked[0], other), chance_of_lead(ranked[0], other)
        is_behind = ahead > 0.5 and chance <= level_for(len(ranked))
        found.append({"best_is_ahead": ahead, "p_value": chance, "is_behind": is_behind})
    return found

"""What a handful of seeds can tell (Agarwal et al. 2021). The draws are seeded."""

import itertools
import math

import numpy as np

from rlcore._base.types import Array

_DRAWS = 10_000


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
    if math.comb(len(pooled), count) <= _DRAWS:
        dealt = np.array(list(itertools.combinations(ranks, count)))
    else:
        dealt = np.random.default_rng(0).permuted(np.tile(ranks, (_DRAWS, 1)), axis=1)[:, :count]
    return float(np.mean(np.abs(dealt.sum(1)) >= abs(ranks[:count].sum())))

"""Sums along the logged episodes, weighted step by step (Thomas and Brunskill 2016)."""

from typing import NamedTuple

import numpy as np

from rlcore.api import Array
from rlcore_bc.estimating.evidence import Evidence

_NEGLIGIBLE, _NOTICEABLE = 1e-7, 0.01


class Weighted(NamedTuple):
    total: float
    is_whole: bool
    """False if no episode had any weight left, at a step that still counts."""
    episodes: float
    """How many equally weighted episodes a step's mean is usually worth."""


def weighted_sum(
    evidence: Evidence, terms: Array, log_ratios: Array | None, gamma: float, horizon: float
) -> Weighted:
    """The discounted sum of each step's mean term, over the episodes that are still running.

    A step counts as much as the share of episodes that have not terminated before it, so a
    recording that was cut off early is not taken for an episode that earned less.
    """
    firsts, lengths = evidence.firsts, evidence.lengths
    logs, total, share, counted, worth = np.zeros(len(firsts)), 0.0, 1.0, 0.0, 0.0
    for step in range(int(min(horizon, lengths.max()))):
        running = lengths > step
        firsts, lengths, logs = firsts[running], lengths[running], logs[running]
        rows = firsts + step
        logs = logs if log_ratios is None else logs + log_ratios[rows]
        if share < _NEGLIGIBLE or logs.max() == -np.inf:
            return Weighted(total, share < _NOTICEABLE, worth / (counted or 1))
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        total += share * float(weights @ terms[rows])
        counted, worth = counted + share, worth + share / float(weights @ weights)
        share *= gamma * float(weights @ ~evidence.terminated[rows])
    return Weighted(total, True, worth / counted)

"""What followed each recorded step."""

import numpy as np

from rlcore.api import Array


def returns_to_go(rewards: Array, lengths: Array, gamma: float) -> Array:
    """The discounted sums to each episode's last recorded step. Episodes lie end to end."""
    sums = rewards.astype(np.float64)
    left = np.repeat(np.cumsum(lengths), lengths) - np.arange(len(sums))
    # Each round doubles the steps that a sum covers.
    for reach in 2 ** np.arange(int(lengths.max()).bit_length()):
        sums[:-reach] += gamma**reach * sums[reach:] * (left[:-reach] > reach)
    return sums.astype(np.float32)

"""n-step returns over a fragment."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class NStepReturns(NamedTuple):
    """The target of step t is `returns[t] + discounts[t] * value(obs[t + n_steps[t]])`."""

    returns: NDArray[np.float32]
    discounts: NDArray[np.float32]
    n_steps: NDArray[np.int32]


def n_step_returns(
    rewards: NDArray[Any],
    terminated: NDArray[np.bool_],
    valid: NDArray[np.bool_],
    *,
    gamma: float,
    n: int,
) -> NStepReturns:
    """Sum up to `n` discounted rewards from each step. All arrays are NumPy's, and `[T, B]`.

    A sum stops early at the end of an episode, which the invalid row after it marks, and at the
    end of the fragment. It bootstraps from there unless the episode terminated, so no step is
    dropped and a time limit is never taken for a real end.
    """
    if not rewards.shape == terminated.shape == valid.shape:
        raise ValueError(
            f"rewards, terminated and valid must have one shape, not {rewards.shape}, "
            f"{terminated.shape} and {valid.shape}."
        )
    returns = np.where(valid, rewards, 0).astype(np.float32)
    ended = terminated & valid
    n_steps = np.ones(rewards.shape, np.int32)
    running = valid  # [T - k, B]: step t + k belongs to the sum that starts at t
    for k in range(1, min(n, len(rewards))):
        running = running[:-1] & valid[k:]
        returns[:-k] += np.where(running, gamma**k * rewards[k:], 0)
        ended[:-k] |= running & terminated[k:]
        n_steps[:-k] += running
    discounts = np.where(valid & ~ended, gamma**n_steps, 0).astype(np.float32)
    return NStepReturns(returns, discounts, n_steps)

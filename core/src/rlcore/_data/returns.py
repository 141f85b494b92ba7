"""Value targets and advantages over a fragment.

`values` has T + 1 rows and everything else T, all float32. The row after an episode's end holds its
last observation and is not `valid`: a trace stops there, and a truncated episode bootstraps from
its value. No gradient flows through these functions.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlcore._base.types import Tensor
from rlcore._data.numpy_ops import numpy_ops
from rlcore._data.ops import Ops


def _td_errors(
    rewards: Tensor, values: Tensor, discounts: Tensor, valid: Tensor, *others: Tensor
) -> Tensor:
    shape = tuple(rewards.shape)
    shapes = [tuple(x.shape) for x in (discounts, valid, *others)]
    if any(other != shape for other in shapes) or tuple(values.shape) != (shape[0] + 1, *shape[1:]):
        raise ValueError(
            f"With rewards {shape}, values need one more row and the other columns the same shape, "
            f"not {tuple(values.shape)} and {shapes}."
        )
    return (rewards + discounts * values[1:] - values[:-1]) * valid


def vtrace(
    ops: Ops,
    *,
    log_rhos: Tensor,
    rewards: Tensor,
    values: Tensor,
    terminated: Tensor,
    valid: Tensor,
    gamma: Tensor | float,
    clip_rho: Tensor | float = 1.0,
    clip_pg_rho: Tensor | float = 1.0,
) -> tuple[Tensor, Tensor]:
    """V-trace targets and policy-gradient advantages (Espeholt et al. 2018, section 4).

    `log_rhos` is log(learner's probability / actor's probability) of each action.
    """
    values = ops.stop_gradient(values)
    # Capped so that an unclipped ratio cannot overflow.
    rhos = ops.exp(ops.minimum(ops.stop_gradient(log_rhos), 20.0))
    discounts = gamma * (1.0 - terminated) * valid
    errors = _td_errors(rewards, values, discounts, valid, log_rhos)
    corrections = ops.discounted_sum(
        ops.minimum(rhos, clip_rho) * errors, discounts * ops.minimum(rhos, 1.0)
    )
    next_corrections = ops.concat([corrections[1:], 0.0 * corrections[:1]], 0)
    advantages = ops.minimum(rhos, clip_pg_rho) * (errors + discounts * next_corrections)
    return values[:-1] + corrections, advantages


def gae(
    ops: Ops,
    *,
    rewards: Tensor,
    values: Tensor,
    terminated: Tensor,
    valid: Tensor,
    gamma: Tensor | float,
    lambda_: Tensor | float,
) -> tuple[Tensor, Tensor]:
    """Value targets and generalised advantage estimates (Schulman et al. 2016, section 3)."""
    values = ops.stop_gradient(values)
    discounts = gamma * (1.0 - terminated) * valid
    errors = _td_errors(rewards, values, discounts, valid)
    advantages = ops.discounted_sum(errors, lambda_ * discounts)
    return values[:-1] + advantages, advantages


class NStepReturns(NamedTuple):
    """The target of step t is `returns[t] + discounts[t] * value(obs[t + n_steps[t]])`."""

    returns: NDArray[np.float32]
    discounts: NDArray[np.float32]
    n_steps: NDArray[np.int32]


def n_step_returns(
    rewards: NDArray[Any],
    terminated: NDArray[np.bool_],
    valid: NDArray[np.bool_],
    joins: NDArray[np.bool_] | None = None,
    *,
    gamma: float,
    n: int,
    ops: Ops = numpy_ops,
) -> NStepReturns:
    """Sum up to `n` discounted rewards from each step. All arrays are `[T, B]`, and flags are bool.

    A sum stops early at a terminated step, before a row that is invalid or that `joins` leaves out,
    and at the end of the fragment. It bootstraps from there unless the step was terminated, so no
    step is dropped and a time limit is never taken for a real end.
    """
    if not rewards.shape == terminated.shape == valid.shape:
        raise ValueError(
            f"rewards, terminated and valid must have one shape, not {rewards.shape}, "
            f"{terminated.shape} and {valid.shape}."
        )
    rows, n, rewards = len(rewards), min(n, len(rewards)), ops.to_float(rewards)
    returns, ended = ops.where(valid, rewards, 0.0), terminated & valid
    n_steps = ops.constant(np.ones(rewards.shape, np.int32), rewards)
    running = valid  # Step t + k belongs to the sum that starts at t.
    paid, ends = (ops.concat([x, x[:n]], 0) for x in (rewards, terminated))
    counted = ops.concat([valid if joins is None else valid & joins, valid[:n] & False], 0)
    for k in range(1, n):
        running = running & counted[k : rows + k] & ~ends[k - 1 : rows + k - 1]
        returns = returns + ops.where(running, gamma**k * paid[k : rows + k], 0.0)
        ended, n_steps = ended | (running & ends[k : rows + k]), n_steps + running
    powers = ops.constant((gamma ** np.arange(n + 2)).astype(np.float32), rewards)
    return NStepReturns(returns, ops.where(valid & ~ended, powers[n_steps], 0.0), n_steps)

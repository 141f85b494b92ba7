"""The losses of SAC (Haarnoja et al. 2018) and of TD3 (Fujimoto et al. 2018).

A replay batch holds one step: observations are [2, B, ...], and all else is [1, B, ...].
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rlcore.api import Batch, Columns, Loss, Networks, Ops, Policy, Tensor, n_step_returns
from rlcore_sac.distribution import SquashedGaussian

CRITICS = ("q1", "q2")
NOW, NEXT = slice(0, 1), slice(1, 2)
_FLAT_FROM, _PULL_BACK = 2.5, 0.01
"""Far out, tanh passes no gradient, and TD3 would keep an early choice that has proved wrong."""

Coefficients = Mapping[str, Tensor]


def _least(ops: Ops, networks: Networks, batch: Batch, actions: Tensor, later: bool) -> Tensor:
    """The lower of the two critics' values: the target critics', for the next observation."""
    rows = NEXT if later else NOW
    values = [networks.run(q, batch, rows, actions=actions, target=later)["q"] for q in CRITICS]
    return ops.minimum(*values)


def n_step_transitions(fragment: Columns, policy: Policy) -> Columns:
    """Add the sums of `n_step` rewards. They leave out the entropy bonus of the steps between."""
    settings = policy.settings
    if settings.n_step == 1:
        return fragment
    arrays = {key: fragment[key] for key in ("rewards", "terminated", "valid")}
    sums = policy.compute(n_step_returns, arrays, gamma=settings.gamma, n=settings.n_step)
    return fragment | dict(zip(("returns", "discounts", "n_steps"), sums, strict=True))


def _taken(ops: Ops, networks: Networks, batch: Batch) -> list[Tensor]:
    """An exploration may step outside the bounds; the environment got the clipped action."""
    taken = ops.clip(batch["actions"], -1.0, 1.0)
    return [networks.run(q, batch, NOW, actions=taken)["q"] for q in CRITICS]


def twin_loss(
    ops: Ops,
    networks: Networks,
    batch: Batch,
    gamma: Tensor,
    later: Tensor,
    values: Sequence[Tensor],
) -> Loss:
    """Fit the critics' `values`. `later` is that of the observation to bootstrap from."""
    if "returns" in batch:
        target = networks.scaled(batch["returns"]) + batch["discounts"] * later
    else:
        target = networks.scaled(batch["rewards"]) + gamma * (1.0 - batch["terminated"]) * later
    q1, q2 = values
    e1, e2 = q1 - target, q2 - target
    return Loss(
        0.5 * batch.mean(batch["weights"] * (e1 * e1 + e2 * e2)),
        {"mean_q": networks.unscaled(batch.mean(q1))},
        {"td_error": 0.5 * (ops.abs(e1) + ops.abs(e2))},
    )


def _draw(networks: Networks, batch: Batch, rows: slice, noise: str) -> tuple[Tensor, Tensor]:
    policy = networks.distribution(networks.run("policy", batch, rows))
    assert isinstance(policy, SquashedGaussian)
    return policy.draw(batch[noise])


def critic_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    alpha = ops.exp(networks.scalar("log_alpha"))
    actions, log_probs = _draw(networks, batch, NEXT, "next_noise")
    soft_value = _least(ops, networks, batch, actions, later=True) - alpha * log_probs
    return twin_loss(ops, networks, batch, c["gamma"], soft_value, _taken(ops, networks, batch))


def actor_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    alpha = ops.exp(networks.scalar("log_alpha"))
    actions, log_probs = _draw(networks, batch, NOW, "noise")
    value = _least(ops, networks, batch, actions, later=False)
    return Loss(batch.mean(alpha * log_probs - value), {}, {"log_probs": log_probs})


def alpha_loss(
    ops: Ops, networks: Networks, batch: Batch, c: Coefficients, *, target: float | None
) -> Loss:
    if target is None:
        # A value whose bounds are equal changes nothing, so its entropy rises to that of a uniform.
        actions = networks.spaces.actions
        target = float(np.where(actions.low == actions.high, math.log(2), -1).sum())
    log_alpha, log_probs = networks.scalar("log_alpha"), batch["log_probs"]
    return Loss(
        -batch.mean(log_alpha * (log_probs + target)),
        {"alpha": batch.mean(ops.exp(log_alpha)), "entropy": -batch.mean(log_probs)},
    )


def td3_critic_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    chosen = networks.distribution(networks.run("policy", batch, NEXT, target=True)).mode()
    reach = c["target_noise_clip"]
    noise = ops.clip(c["target_noise"] * batch["next_noise"], -reach, reach)
    later = _least(ops, networks, batch, ops.clip(chosen + noise, -1.0, 1.0), later=True)
    return twin_loss(ops, networks, batch, c["gamma"], later, _taken(ops, networks, batch))


def td3_actor_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    outputs = networks.run("policy", batch, NOW)
    value = networks.run(CRITICS[0], batch, NOW, actions=networks.distribution(outputs).mode())
    beyond = ops.relu(ops.abs(outputs["policy"]) - _FLAT_FROM)
    return Loss(batch.mean(_PULL_BACK * ops.sum(beyond * beyond, -1) - value["q"]))

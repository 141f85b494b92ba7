"""The n-step Q-learning loss, and the workers' part of it."""

from collections.abc import Mapping

import numpy as np

from rlcore.api import (
    MASKED,
    Batch,
    Columns,
    Loss,
    Networks,
    Ops,
    Policy,
    Tensor,
    Units,
    is_observation,
    n_step_returns,
)
from rlcore_apex.network import q_of

_NOW, _NEXT = slice(0, 1), slice(1, 2)


@Units(value_heads=["advantages", "value"], size=5.0)
def q_loss(
    ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor], *, double_q: bool
) -> Loss:
    rater = networks.run("q", batch, _NEXT, target=True)
    chooser = networks.run("q", batch, _NEXT, frozen=True) if double_q else rater
    best = networks.distribution(chooser).mode()
    targets = networks.scaled(batch["returns"]) + batch["discounts"] * q_of(ops, rater, best)

    q = q_of(ops, networks.run("q", batch, _NOW), batch["actions"])
    errors = q - targets
    # The Huber loss, written around its slope, which keeps the backward pass short.
    slope = ops.clip(ops.stop_gradient(errors), -1.0, 1.0)
    huber = slope * (errors - 0.5 * slope)
    return Loss(
        batch.mean(batch["weights"] * huber),
        {
            "mean_q": networks.unscaled(batch.mean(q)),
            "mean_td_error": networks.unscaled(batch.mean(errors)),
        },
        {"td_error": errors},
    )


def n_step_transitions(fragment: Columns, policy: Policy) -> Columns:
    """Keep what the loss reads, and add n-step returns and perhaps first priorities."""
    settings, actions, valid = policy.settings, fragment["actions"], fragment["valid"]
    returns, discounts, n_steps = n_step_returns(
        fragment["rewards"], fragment["terminated"], valid, gamma=settings.gamma, n=settings.n_step
    )
    kept = {key: x for key, x in fragment.items() if is_observation(key)}
    kept |= {"actions": actions, "valid": valid, "rewards": fragment["rewards"]}
    kept |= {"returns": returns, "discounts": discounts, "n_steps": n_steps}
    if settings.prioritized_replay and settings.worker_side_prioritization:
        # A worker has no target network, so its own stands in.
        q = (fragment if "q_values" in fragment else policy.evaluate_batch(fragment))["q_values"]
        rows, envs = np.arange(len(valid))[:, None], np.arange(valid.shape[1])
        best = np.where(q == MASKED, -np.inf, q).max(axis=-1)  # A real value may be below MASKED.
        targets = returns + discounts * best[rows + n_steps, envs]
        kept["priorities"] = np.abs(q[rows, envs, actions] - targets) / policy.value_scale
    return kept

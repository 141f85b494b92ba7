"""SAC's losses for Discrete actions (Christodoulou 2019): sums over the actions replace draws."""

import math

from rlcore.api import Batch, Categorical, Loss, Networks, Ops, Tensor
from rlcore_sac.loss import CRITICS, NEXT, NOW, Coefficients, twin_loss

_SHARE_OF_ENTROPY = 0.2
"""The default target, as a share of the entropy of a blind pick among the allowed actions."""


def _soft_value(
    ops: Ops, networks: Networks, batch: Batch, later: bool
) -> tuple[Tensor, Categorical]:
    """The policy's expected value with its entropy bonus. `later` asks the target critics."""
    rows = NEXT if later else NOW
    policy = networks.distribution(networks.run("policy", batch, rows))
    assert isinstance(policy, Categorical)
    chances = ops.exp(policy.log_probs)
    values = (networks.run(q, batch, rows, target=later)["q"] for q in CRITICS)
    # The lower of the two expectations. Action by action, the minimum would be far too low.
    least = ops.minimum(*(ops.sum(chances * x, -1) for x in values))
    return least + ops.exp(networks.scalar("log_alpha")) * policy.entropy(), policy


def critic_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    q1, q2 = (ops.gather(networks.run(q, batch, NOW)["q"], batch["actions"]) for q in CRITICS)
    later, _ = _soft_value(ops, networks, batch, later=True)
    return twin_loss(ops, networks, batch, c["gamma"], later, (q1, q2))


def actor_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    value, policy = _soft_value(ops, networks, batch, later=False)
    entropy = policy.entropy()
    most = 0.0 * entropy + math.log(networks.spaces.actions.num_logits)
    if policy.mask is not None:
        most = ops.log(ops.maximum(ops.sum(ops.to_float(policy.mask > 0), -1), 1.0))
    return Loss(-batch.mean(value), {}, {"entropies": entropy, "most_entropies": most})


def alpha_loss(
    ops: Ops, networks: Networks, batch: Batch, c: Coefficients, *, target: float | None
) -> Loss:
    most, log_alpha = batch["most_entropies"], networks.scalar("log_alpha")
    wanted = _SHARE_OF_ENTROPY * most if target is None else ops.clip(most, 0.0, max(target, 0))
    return Loss(
        batch.mean(log_alpha * (batch["entropies"] - wanted)),
        {"alpha": batch.mean(ops.exp(log_alpha)), "entropy": batch.mean(batch["entropies"])},
    )

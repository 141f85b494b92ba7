"""SAC's losses for Discrete actions (Christodoulou 2019): sums over the actions replace draws."""

import math

from rlcore.api import Batch, Categorical, Loss, Networks, Ops
from rlcore_sac.loss import CRITICS, NEXT, NOW, Coefficients, twin_loss

_SHARE_OF_ENTROPY = 0.2
"""The default target, as a share of the entropy of a blind pick among the allowed actions."""


def _policy(networks: Networks, batch: Batch, rows: slice) -> Categorical:
    policy = networks.distribution(networks.run("policy", batch, rows))
    assert isinstance(policy, Categorical)
    return policy


def critic_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    policy = _policy(networks, batch, NEXT)
    chances = ops.exp(policy.log_probs)
    values = (networks.run(q, batch, NEXT, target=True)["q"] for q in CRITICS)
    # The lower of the two expectations. Action by action, the minimum would be too low.
    least = ops.minimum(*(ops.sum(chances * x, -1) for x in values))
    later = least + ops.exp(networks.scalar("log_alpha")) * policy.entropy()
    taken = [ops.gather(networks.run(q, batch, NOW)["q"], batch["actions"]) for q in CRITICS]
    return twin_loss(ops, networks, batch, c["gamma"], later, taken)


def actor_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    """The cross-entropy from the softmax of the values.

    The published loss has the same optimum, but no gradient once the actor is sure of a mistake.
    """
    policy = _policy(networks, batch, NOW)
    q1, q2 = (networks.run(q, batch, NOW)["q"] for q in CRITICS)
    values = Categorical(ops, 0.5 * (q1 + q2), policy.mask)
    # With the best at 0, no temperature can push an allowed action below a masked one.
    gaps = values.logits - ops.gather(values.logits, values.mode())[..., None]
    best = Categorical(ops, gaps * ops.exp(-networks.scalar("log_alpha")), policy.mask)
    loss = -batch.mean(ops.sum(ops.exp(best.log_probs) * policy.log_probs, -1))
    entropy = policy.entropy()
    most = 0.0 * entropy + math.log(networks.spaces.actions.num_logits)
    if policy.mask is not None:
        most = ops.log(ops.maximum(ops.sum(ops.to_float(policy.mask > 0), -1), 1.0))
    return Loss(loss, {}, {"entropies": entropy, "most_entropies": most})


def alpha_loss(
    ops: Ops, networks: Networks, batch: Batch, c: Coefficients, *, target: float | None
) -> Loss:
    most, log_alpha = batch["most_entropies"], networks.scalar("log_alpha")
    wanted = _SHARE_OF_ENTROPY * most if target is None else ops.clip(most, 0.0, max(target, 0))
    return Loss(
        batch.mean(log_alpha * (batch["entropies"] - wanted)),
        {"alpha": batch.mean(ops.exp(log_alpha)), "entropy": batch.mean(batch["entropies"])},
    )

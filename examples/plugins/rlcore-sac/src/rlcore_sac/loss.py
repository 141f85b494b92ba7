"""SAC's three losses (Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications").

A replay batch holds one step: observations are [2, B, ...], and all else is [1, B, ...].
"""

from collections.abc import Mapping

from rlcore.api import Batch, Loss, Networks, Ops, Tensor
from rlcore_sac.distribution import SquashedGaussian

CRITICS = ("q1", "q2")
_NOW, _NEXT = slice(0, 1), slice(1, 2)


def _draw(networks: Networks, batch: Batch, rows: slice, noise: str) -> tuple[Tensor, Tensor]:
    policy = networks.distribution(networks.run("policy", batch, rows))
    assert isinstance(policy, SquashedGaussian)
    return policy.draw(batch[noise])


def critic_loss(ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor]) -> Loss:
    alpha = ops.exp(networks.scalar("log_alpha"))
    actions, log_probs = _draw(networks, batch, _NEXT, "next_noise")
    later = [networks.run(q, batch, _NEXT, actions=actions, target=True)["q"] for q in CRITICS]
    soft_value = ops.minimum(*later) - alpha * log_probs
    target = batch["rewards"] + c["gamma"] * (1.0 - batch["terminated"]) * soft_value
    # Another exploration may step outside the bounds; the environment got the clipped action.
    taken = ops.clip(batch["actions"], -1.0, 1.0)
    q1, q2 = (networks.run(q, batch, _NOW, actions=taken)["q"] for q in CRITICS)
    e1, e2 = q1 - target, q2 - target
    return Loss(
        0.5 * batch.mean(batch["weights"] * (e1 * e1 + e2 * e2)),
        {"mean_q": batch.mean(q1)},
        {"td_error": 0.5 * (ops.abs(e1) + ops.abs(e2))},
    )


def actor_loss(ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor]) -> Loss:
    alpha = ops.exp(networks.scalar("log_alpha"))
    actions, log_probs = _draw(networks, batch, _NOW, "noise")
    values = [networks.run(q, batch, _NOW, actions=actions)["q"] for q in CRITICS]
    return Loss(batch.mean(alpha * log_probs - ops.minimum(*values)))


def alpha_loss(
    ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor], *, target: float | None
) -> Loss:
    target = -networks.spaces.actions.size if target is None else target
    log_alpha = networks.scalar("log_alpha")
    _, log_probs = _draw(networks, batch, _NOW, "noise")
    return Loss(
        -batch.mean(log_alpha * (log_probs + target)),
        {"alpha": batch.mean(ops.exp(log_alpha)), "entropy": -batch.mean(log_probs)},
    )

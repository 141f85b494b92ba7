"""PPO's loss (Schulman et al. 2017, equations 7 to 9), and the weight of its KL penalty."""

import math
from collections.abc import Mapping

from rlcore.api import Batch, Loss, Networks, Ops, Tensor
from rlcore_ppo.advantages import standardised
from rlcore_ppo.config import PPOSettings

_KL_COEFF_RANGE = 1e-6, 1e6
"""Beyond it the weight would take too long to come back, or overflow."""
_RESTRAINT = 0.3
"""The weight of the KL term where advantages are far smaller than usual. From half, it is 0."""


def ppo_loss(
    settings: PPOSettings, ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor]
) -> Loss:
    """`settings` only leave out the terms that are off, which spares their gradients."""
    acted = slice(batch["valid"].shape[0])
    outputs = networks.run("policy", batch, acted)
    policy = networks.distribution(outputs)

    # Zero on padding, where a ratio could overflow.
    log_ratio = (policy.log_prob(batch["actions"]) - batch["action_logp"]) * batch["valid"]
    ratio = ops.exp(log_ratio)
    advantages, unit, deviation = standardised(ops, networks, batch, c["advantage_scale"])
    # min(r A, clip(r, 1 - e, 1 + e) A) = min(r A, A + e |A|)
    ceiling = advantages + c["clip_param"] * ops.abs(advantages)
    policy_loss = -batch.mean(ops.minimum(ratio * advantages, ceiling))

    targets = networks.scaled(batch["value_targets"])
    errors = outputs["value"] - targets
    squares = errors * errors
    if (reach := settings.vf_clip_param) and math.isfinite(reach):
        old = batch["vf_preds"][acted]
        low, high = networks.scaled(old - reach), networks.scaled(old + reach)
        errors = ops.clip(outputs["value"], low, high) - targets
        squares = ops.maximum(squares, errors * errors)
    vf_loss = batch.mean(squares)

    entropy = batch.mean(policy.entropy())
    # An unbiased estimate of KL(old || new) that is never negative.
    kl = batch.mean(ratio - 1.0 - log_ratio)

    # Under Adam even the faintest advantages would move the policy as far as the clip allows, and
    # many quiet batches would outvote one that holds a disaster. This keeps their steps as small.
    restraint = _RESTRAINT * ops.relu(1.0 - 2.0 * deviation / unit)
    total = policy_loss + c["vf_loss_coeff"] * vf_loss + restraint * kl
    if settings.entropy_coeff or settings.entropy_coeff_schedule:
        total = total - c["entropy_coeff"] * entropy
    if settings.kl_coeff:
        total = total + c["kl_coeff"] * kl
    return Loss(
        total,
        {
            "policy_loss": policy_loss,
            "vf_loss": vf_loss,
            "entropy": entropy,
            "kl": kl,
            "advantage_var": batch.mean(deviation * deviation),
            "vf_explained_var": batch.mean(batch["vf_explained_var"]),
        },
    )


def adapt_kl_coeff(
    state: Mapping[str, float], metrics: Mapping[str, float], settings: PPOSettings
) -> Mapping[str, float]:
    """Raise the weight after a batch that moved the policy too far, and lower it if too little."""
    weight, (least, most) = state["kl_coeff"], _KL_COEFF_RANGE
    if metrics["kl"] > 2 * settings.kl_target and weight < most:
        weight *= 1.5
    elif metrics["kl"] < settings.kl_target / 2 and weight > least:
        weight *= 0.5
    return {"kl_coeff": weight}

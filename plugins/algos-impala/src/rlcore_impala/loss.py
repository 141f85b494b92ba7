"""IMPALA's loss (Espeholt et al. 2018, section 4.2), with means in place of sums.

It adds one guard. V-trace corrects for stale actors but does not slow the learner down: every
fragment in flight asks for the same change again, and the policy overshoots. So a step fades out
of the policy gradient as the change that it asks for is made.
"""

from collections.abc import Mapping

from rlcore.api import Batch, Loss, Networks, Ops, Tensor, vtrace


def corrected(
    ops: Ops,
    networks: Networks,
    batch: Batch,
    c: Mapping[str, Tensor],
    log_rhos: Tensor,
    values: Tensor,
) -> tuple[Tensor, Tensor]:
    """The batch's V-trace targets and advantages."""
    return vtrace(
        ops,
        log_rhos=log_rhos,
        rewards=networks.scaled(batch["rewards"]),
        values=values,
        terminated=batch["terminated"],
        valid=batch["valid"],
        gamma=c["gamma"],
        clip_rho=c["vtrace_clip_rho_threshold"],
        clip_pg_rho=c["vtrace_clip_pg_rho_threshold"],
    )


def actor_critic_loss(
    batch: Batch, c: Mapping[str, Tensor], gains: Tensor, errors: Tensor, entropies: Tensor
) -> Loss:
    policy_loss = -batch.mean(gains)
    vf_loss = 0.5 * batch.mean(errors * errors)
    entropy = batch.mean(entropies)
    return Loss(
        policy_loss + c["vf_loss_coeff"] * vf_loss - c["entropy_coeff"] * entropy,
        {"policy_loss": policy_loss, "vf_loss": vf_loss, "entropy": entropy},
    )


def impala_loss(
    ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor], *, max_shift: float | None
) -> Loss:
    outputs = networks.run("policy", batch)  # T + 1 rows: the last only bootstraps.
    acted = outputs.rows(slice(-1))
    policy = networks.distribution(acted)
    log_probs = policy.log_prob(batch["actions"])
    log_rhos = ops.stop_gradient(log_probs) - batch["action_logp"]
    targets, advantages = corrected(ops, networks, batch, c, log_rhos, outputs["value"])
    if max_shift is not None:
        shift = ops.exp(log_rhos) - 1.0
        made = ops.where(advantages > 0, shift, -shift) / max_shift
        # A ramp, since at a sharp edge rounding would decide whether a step counts.
        advantages = advantages * ops.clip(2.0 - 2.0 * made, 0.0, 1.0)
    errors = acted["value"] - targets
    return actor_critic_loss(batch, c, log_probs * advantages, errors, policy.entropy())

"""IMPALA's loss (Espeholt et al. 2018, section 4.2), with means in place of sums."""

from collections.abc import Mapping

from rlcore.api import Batch, Loss, Networks, Ops, Tensor, vtrace


def impala_loss(ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor]) -> Loss:
    outputs = networks.run("policy", batch)  # T + 1 rows: the last only bootstraps.
    acted = outputs.rows(slice(-1))
    policy = networks.distribution(acted)
    log_probs = policy.log_prob(batch["actions"])
    targets, advantages = vtrace(
        ops,
        log_rhos=log_probs - batch["action_logp"],
        rewards=batch["rewards"],
        values=outputs["value"],
        terminated=batch["terminated"],
        valid=batch["valid"],
        gamma=c["gamma"],
        clip_rho=c["vtrace_clip_rho_threshold"],
        clip_pg_rho=c["vtrace_clip_pg_rho_threshold"],
    )
    errors = acted["value"] - targets
    policy_loss = -batch.mean(log_probs * advantages)
    vf_loss = 0.5 * batch.mean(errors * errors)
    entropy = batch.mean(policy.entropy())
    return Loss(
        policy_loss + c["vf_loss_coeff"] * vf_loss - c["entropy_coeff"] * entropy,
        {"policy_loss": policy_loss, "vf_loss": vf_loss, "entropy": entropy},
    )

"""The negative log-likelihood of the recorded actions (Pomerleau 1991)."""

from collections.abc import Mapping

from rlcore.api import Batch, Loss, Networks, Ops, Tensor


def cloning_loss(ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor]) -> Loss:
    policy = networks.distribution(networks.run("policy", batch))
    loss = -batch.mean(policy.log_prob(batch["actions"]))
    return Loss(loss, {"entropy": batch.mean(policy.entropy())})

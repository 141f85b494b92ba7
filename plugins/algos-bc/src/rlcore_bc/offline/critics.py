"""The loss of the twin critics."""

from rlcore.api import Batch, Loss, Networks, Ops, Tensor
from rlcore_bc.offline.networks import NOW, rated


def twin_loss(ops: Ops, networks: Networks, batch: Batch, gamma: Tensor, later: Tensor) -> Loss:
    """`later` is the value of the next observation."""
    target = networks.scaled(batch["rewards"]) + gamma * (1.0 - batch["terminated"]) * later
    q1, q2 = rated(ops, networks, batch, NOW, batch["actions"])
    e1, e2 = q1 - target, q2 - target
    return Loss(
        0.5 * batch.mean(e1 * e1 + e2 * e2),
        {"mean_q": networks.unscaled(batch.mean(q1))},
        {"logged_q": ops.minimum(q1, q2)},
    )

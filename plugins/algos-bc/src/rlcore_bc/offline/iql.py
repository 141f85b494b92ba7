"""Implicit Q-learning (Kostrikov et al. 2022), which never rates an action that was not logged.

A batch holds one step: observations are [2, B, ...], and all else is [1, B, ...].
"""

import math
from collections.abc import Mapping
from functools import partial

from pydantic import Field

from rlcore.api import (
    Algorithm,
    Batch,
    Head,
    Loss,
    Network,
    Networks,
    Objective,
    Ops,
    Spaces,
    Target,
    trainer_class,
    with_default,
)
from rlcore_bc.offline.config import OfflineSettings
from rlcore_bc.offline.critics import twin_loss
from rlcore_bc.offline.networks import (
    CRITICS,
    NEXT,
    NOW,
    UNITS,
    Coefficients,
    box_networks,
    discrete_networks,
    distribution,
    rated,
)
from rlcore_bc.offline.optimizer import LogOptimizer, SpacesSource, check_logs

_HEAVIEST = 100.0
_REFUSAL = (
    "IQL needs Discrete actions, or Box actions with finite bounds, not {}. MARWIL takes any."
)


class IQLSettings(OfflineSettings):
    expectile: float = Field(
        0.7,
        ge=0.5,
        lt=1,
        description="A state is worth this expectile of its logged actions' values: their mean at "
        "0.5, and toward 1 the best.",
    )
    beta: float = Field(
        3.0,
        gt=0,
        le=1e6,
        description="A step is copied with the weight exp(beta x its advantage over their root "
        "mean square).",
    )
    lr_halved_at: int | None = with_default(OfflineSettings, "lr_halved_at", 2_560_000)


def networks(settings: IQLSettings, spaces: Spaces) -> Mapping[str, Network]:
    is_discrete = spaces.actions.is_discrete
    found = discrete_networks(spaces) if is_discrete else box_networks(spaces, _REFUSAL, 0.5)
    return found | {"v": Network({"value": Head()})}


def value_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    q = ops.minimum(*rated(ops, networks, batch, NOW, batch["actions"], target=True))
    values = networks.run("v", batch, NOW)["value"]
    advantages = q - values
    weights = 1.0 - c["expectile"] + (2.0 * c["expectile"] - 1.0) * ops.to_float(advantages > 0)
    loss = batch.mean(weights * advantages * advantages)
    return Loss(loss, {}, {"advantages": advantages, "values": values})


def alpha_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    """It is least where the temperature is the advantages' root mean square over `beta`."""
    log_alpha, squares = networks.scalar("log_alpha"), batch["advantages"] * batch["advantages"]
    ratios = (squares + 1e-8) * ops.exp(-2.0 * (log_alpha + ops.log(c["beta"])))
    return Loss(batch.mean(log_alpha + 0.5 * ratios), {"alpha": batch.mean(ops.exp(log_alpha))})


def actor_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    outputs = networks.run("policy", batch, NOW)
    exponents = batch["advantages"] * ops.exp(-networks.scalar("log_alpha"))
    weights = ops.exp(ops.minimum(exponents, math.log(_HEAVIEST)))
    policy = networks.distribution(outputs)
    losses = -weights * policy.log_prob(batch["actions"])
    if (
        "value" in outputs
    ):  # Its own copy of the value is for `vf_preds`, and for DQN to go on from.
        errors = outputs["value"] - batch["values"]
        losses = losses + errors * errors
    return Loss(batch.mean(losses), {"entropy": batch.mean(policy.entropy())})


def critic_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    return twin_loss(ops, networks, batch, c["gamma"], networks.run("v", batch, NEXT)["value"])


IQL = Algorithm(
    name="IQL",
    settings=IQLSettings,
    networks=networks,
    scalars=lambda s, spaces: {"log_alpha": math.log(0.1 / s.beta)},
    targets=lambda s: dict.fromkeys(CRITICS, Target(blend=s.tau)),
    objectives=lambda s: [
        Objective(value_loss, ["v"], "value"),
        Objective(alpha_loss, ["log_alpha"], "alpha", lr="alpha_lr", update_rule="adam"),
        Objective(actor_loss, ["policy"], "actor"),
        Objective(critic_loss, CRITICS, "critic"),
    ],
    coefficients=["gamma", "expectile", "beta"],
    distribution=distribution,
    units=UNITS,
    optimizer=LogOptimizer,
    setup=partial(check_logs, "IQL"),
    source=SpacesSource,
)
IQL_DEFAULT_CONFIG = IQL.default_config()
IQLTrainer = trainer_class(IQL, "IQLTrainer")

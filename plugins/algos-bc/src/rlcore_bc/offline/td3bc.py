"""TD3+BC (Fujimoto and Gu 2021): TD3 whose actor pays for straying from the logged actions.

The paper prices that by the size of the values, which a constant in the rewards would change. Here
the price follows what straying gains, so the actor keeps within about the logs' own spread.

A batch holds one step: observations are [2, B, ...], and all else is [1, B, ...].
"""

import math
from functools import partial

from pydantic import Field, PositiveInt

from rlcore.api import (
    Algorithm,
    Batch,
    Loss,
    Networks,
    Objective,
    Ops,
    Target,
    trainer_class,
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
    distribution,
    rated,
)
from rlcore_bc.offline.optimizer import LogOptimizer, SpacesSource, check_logs

_STDDEV = 0.1
"""Of the actions with which it explores. No loss changes it."""
_FLAT_FROM, _PULL_BACK = 2.5, 0.01
"""Far out, tanh passes no gradient, and the actor would keep an early choice that proved wrong."""
_REFUSAL = "TD3BC needs Box actions with finite bounds, not {}. IQL also takes Discrete ones."


class TD3BCSettings(OfflineSettings):
    refused = {
        **OfflineSettings.refused,
        "model.free_log_std": "the actor learns no spread; remove it.",
    }

    bc_weight: float = Field(
        0.7,
        gt=0,
        le=1e6,
        description="The actor's mean price for straying from the logged actions, over the mean "
        "difference that this makes to the values. Higher is closer to cloning.",
    )
    policy_delay: PositiveInt = Field(
        2, description="Updates of the critics for each of the actor and of the target networks."
    )
    target_noise: float = Field(
        0.2,
        ge=0,
        allow_inf_nan=False,
        description="Deviation of the noise on the target's action, whose bounds are -1 and 1.",
    )
    target_noise_clip: float = Field(
        0.5, ge=0, allow_inf_nan=False, description="The largest that this noise can be."
    )


def critic_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    chosen = networks.distribution(networks.run("policy", batch, NEXT, target=True)).mode()
    reach = c["target_noise_clip"]
    noise = ops.clip(c["target_noise"] * batch["next_noise"], -reach, reach)
    later = rated(ops, networks, batch, NEXT, ops.clip(chosen + noise, -1.0, 1.0), target=True)
    return twin_loss(ops, networks, batch, c["gamma"], ops.minimum(*later))


def actor_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    """It follows the lower of the critics, as in ReBRAC (Tarasov et al. 2023)."""
    outputs = networks.run("policy", batch, NOW)
    chosen = networks.distribution(outputs).mode()
    gains = ops.minimum(*rated(ops, networks, batch, NOW, chosen)) - batch["logged_q"]
    strays = ops.sum((chosen - batch["actions"]) ** 2, -1)
    beyond = ops.relu(ops.abs(outputs["policy"][..., : chosen.shape[-1]]) - _FLAT_FROM)
    losses = strays - gains * ops.exp(-networks.scalar("log_alpha"))
    return Loss(
        batch.mean(losses + _PULL_BACK * ops.sum(beyond * beyond, -1)),
        {"squared_action_distance": batch.mean(strays)},
        {"gains": gains, "strays": strays},
    )


def alpha_loss(ops: Ops, networks: Networks, batch: Batch, c: Coefficients) -> Loss:
    """It is least where alpha x `strays` is, on average, `bc_weight` times the gains' size."""
    log_alpha, sizes = networks.scalar("log_alpha"), ops.abs(batch["gains"]) + 1e-8
    losses = log_alpha * (batch["strays"] + 1e-4) + c["bc_weight"] * sizes * ops.exp(-log_alpha)
    return Loss(batch.mean(losses), {"alpha": batch.mean(ops.exp(log_alpha))})


TD3BC = Algorithm(
    name="TD3BC",
    settings=TD3BCSettings,
    networks=lambda s, spaces: box_networks(spaces, _REFUSAL, _STDDEV),
    scalars=lambda s, spaces: {"log_alpha": math.log(0.1)},
    targets=lambda s: dict.fromkeys(("policy", *CRITICS), Target(0, s.tau, every=s.policy_delay)),
    noise=lambda s, spaces: {"next_noise": spaces.actions.shape},
    objectives=lambda s: [
        Objective(critic_loss, CRITICS, "critic"),
        Objective(actor_loss, ["policy"], "actor", every=s.policy_delay),
        Objective(alpha_loss, ["log_alpha"], "alpha", "alpha_lr", "adam", every=s.policy_delay),
    ],
    coefficients=["gamma", "bc_weight", "target_noise", "target_noise_clip"],
    distribution=distribution,
    units=UNITS,
    optimizer=LogOptimizer,
    setup=partial(check_logs, "TD3BC"),
    source=SpacesSource,
)
TD3BC_DEFAULT_CONFIG = TD3BC.default_config()
TD3BCTrainer = trainer_class(TD3BC, "TD3BCTrainer")

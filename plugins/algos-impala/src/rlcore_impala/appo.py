"""APPO: IMPALA's loop, with several clipped passes over each batch (Luo et al. 2020).

A target network stands between the stale actors and the learner. V-trace corrects the actors'
steps to it, and the clipping holds the policy near it.
"""

import math
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field, PositiveInt

from rlcore.api import (
    Batch,
    Loss,
    Networks,
    Objective,
    Ops,
    Target,
    Tensor,
    trainer_class,
    with_default,
)
from rlcore_impala.algorithm import IMPALA, UNITS
from rlcore_impala.config import ImpalaSettings
from rlcore_impala.loss import actor_critic_loss, corrected


class APPOSettings(ImpalaSettings):
    refused = {"max_ratio_shift": "the clipping does its work; set clip_param instead."}

    num_sgd_iter: int = with_default(ImpalaSettings, "num_sgd_iter", 20)
    lr: float = with_default(ImpalaSettings, "lr", 1e-3)
    gamma: float = with_default(ImpalaSettings, "gamma", 0.995)
    rollout_fragment_length: int = with_default(ImpalaSettings, "rollout_fragment_length", 32)
    # A batch moves the policy far, so the actors must be few batches behind.
    train_batch_size: int = with_default(ImpalaSettings, "train_batch_size", 2048)
    max_requests_in_flight_per_worker: int = with_default(
        ImpalaSettings, "max_requests_in_flight_per_worker", 1
    )

    clip_param: float = Field(
        0.2,
        gt=0,
        allow_inf_nan=False,
        description="How far from 1 the ratio to the target's probability can go and be rewarded.",
    )
    target_network_update_freq: PositiveInt = Field(
        1, description="Trained steps between target updates, which wait for a batch's last pass."
    )
    tau: float = Field(1.0, gt=0, le=1, description="How far an update moves the target network.")


def appo_loss(ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor]) -> Loss:
    outputs = networks.run("policy", batch)
    policy = networks.distribution(outputs.rows(slice(-1)))
    target = networks.distribution(networks.run("policy", batch, slice(-1), target=True))
    anchor, actor = target.log_prob(batch["actions"]), batch["action_logp"]
    targets, advantages = corrected(ops, networks, batch, c, anchor - actor, outputs["value"])

    # An action that the target all but rules out would have a ratio without bound.
    anchor = ops.maximum(anchor, actor - math.log(2))
    ratio = ops.exp((policy.log_prob(batch["actions"]) - anchor) * batch["valid"])
    gains = ops.minimum(ratio * advantages, advantages + c["clip_param"] * ops.abs(advantages))
    return actor_critic_loss(batch, c, gains, outputs["value"][:-1] - targets, policy.entropy())


APPO = IMPALA.with_updates(
    name="APPO",
    settings=APPOSettings,
    objectives=lambda settings: [Objective(appo_loss, trains=["policy"])],
    targets=lambda s: {"policy": Target(s.target_network_update_freq, s.tau)},
    coefficients=[*IMPALA.coefficients, "clip_param"],
    units=UNITS,
    presets=Path(__file__).with_name("presets") / "appo",
)
APPO_DEFAULT_CONFIG = APPO.default_config()
APPOTrainer = trainer_class(APPO, "APPOTrainer")

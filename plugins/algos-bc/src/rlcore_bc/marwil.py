"""MARWIL: cloning that weighs each step by how well its episode went on (Wang et al. 2018)."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import Field, NonNegativeFloat

from rlcore import ConfigError
from rlcore.api import (
    Batch,
    Loss,
    Network,
    Networks,
    Objective,
    Ops,
    Settings,
    Spaces,
    Tensor,
    Units,
    actor_critic,
    trainer_class,
    with_default,
)
from rlcore_bc.algorithm import BC
from rlcore_bc.config import BCSettings
from rlcore_bc.datasets.endings import Ending
from rlcore_bc.feeding.source import CheckedInput, check_input

_HEAVIEST = 1000.0
"""Without a limit, a few lucky steps are all that is cloned. With a low one, such as 20, a common
bad action that was sometimes lucky outweighs a rare good one."""


class MARWILSettings(BCSettings):
    refused = {key: advice for key, advice in BCSettings.refused.items() if key != "gamma"}

    lr: float = with_default(Settings, "lr", 3e-4)
    batch_size: int = with_default(BCSettings, "batch_size", 500)

    beta: float = Field(
        5.0, ge=0, le=1e6, description="How much an advantage adds to a step's weight. 0 is BC."
    )
    vf_coeff: NonNegativeFloat = Field(
        1.0, allow_inf_nan=False, description="Weight of half the value's mean squared error."
    )
    scale_lr: float = Field(
        0.01, ge=0, le=1, description="Learning rate of the scale that advantages are divided by."
    )


def check_rewards(settings: MARWILSettings, env_spaces: tuple[Any, Any] | None) -> CheckedInput:
    checked = check_input(settings, env_spaces, "MARWIL", settings.gamma if settings.beta else None)
    if settings.beta and (name := checked.dataset.without_rewards):
        raise ConfigError(
            f"MARWIL weighs steps by their rewards, and {name} has no reward column. If it has "
            "another name, give it in input_columns. BC needs none."
        )
    dataset = checked.dataset
    is_scaled = settings.beta and settings.reward_filter == "auto"
    if not is_scaled or settings.gamma == 1 or Ending.TERMINATED in dataset.endings:
        return checked
    # Where nothing ends, a constant in the rewards says nothing, and would drown what they do say.
    return replace(checked, offset=dataset.mean_reward / (1 - settings.gamma))


def networks(settings: MARWILSettings, spaces: Spaces) -> Mapping[str, Network]:
    return (actor_critic if settings.beta else BC.networks)(settings, spaces)


def marwil_loss(ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor]) -> Loss:
    outputs = networks.run("policy", batch)
    policy = networks.distribution(outputs)
    returns = batch["rewards"] + batch.get("bootstrap", 0.0)
    errors = networks.scaled(returns) - outputs["value"]
    advantages = ops.stop_gradient(errors)
    exponents = c["beta"] * advantages * ops.exp(-networks.scalar("log_scale"))
    weights = ops.exp(ops.minimum(exponents, math.log(_HEAVIEST)))
    policy_loss = -batch.mean(weights * policy.log_prob(batch["actions"]))
    vf_loss = 0.5 * batch.mean(errors * errors)
    return Loss(
        policy_loss + c["vf_coeff"] * vf_loss,
        {"policy_loss": policy_loss, "vf_loss": vf_loss, "entropy": batch.mean(policy.entropy())},
        {"advantages": advantages, "weights": weights},
    )


def scale_loss(ops: Ops, networks: Networks, batch: Batch, c: Mapping[str, Tensor]) -> Loss:
    """It is least where the scale is the advantages' root mean square, and never below 0.001."""
    log_scale, squares = networks.scalar("log_scale"), batch["advantages"] * batch["advantages"]
    return Loss(batch.mean(log_scale + 0.5 * (squares + 1e-6) * ops.exp(-2.0 * log_scale)))


def objectives(settings: MARWILSettings) -> list[Objective]:
    if not settings.beta:
        return list(BC.objectives(settings))
    scale = Objective(scale_loss, ["log_scale"], "scale", lr="scale_lr", update_rule="adam")
    return [Objective(marwil_loss, trains=["policy"]), scale]


MARWIL = BC.with_updates(
    name="MARWIL",
    settings=MARWILSettings,
    networks=networks,
    scalars=lambda settings, spaces: {"log_scale": 0.0} if settings.beta else {},
    objectives=objectives,
    units=lambda settings: Units(value_heads=["value"] if settings.beta else ()),
    coefficients=["beta", "vf_coeff"],
    setup=check_rewards,
)
MARWIL_DEFAULT_CONFIG = MARWIL.default_config()
MARWILTrainer = trainer_class(MARWIL, "MARWILTrainer")

"""SAC: an off-policy actor, twin critics with soft targets, and a learned temperature."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from rlcore import ConfigError
from rlcore.api import (
    Algorithm,
    Head,
    Network,
    Objective,
    Ops,
    Spaces,
    SyncReplayOptimizer,
    Target,
    Tensor,
    policy_head,
    trainer_class,
)
from rlcore_sac.config import SACSettings
from rlcore_sac.distribution import SquashedGaussian
from rlcore_sac.loss import CRITICS, actor_loss, alpha_loss, critic_loss


def _networks(settings: SACSettings, spaces: Spaces) -> Mapping[str, Network]:
    actions = spaces.actions
    # Bounded values are stored scaled to [-1, 1], which is where tanh puts them.
    if not (actions.is_box and np.allclose(actions.low, -1) and np.allclose(actions.high, 1)):
        raise ConfigError(f"SAC needs Box actions with finite bounds, not {spaces.action_space}.")
    critic = Network({"q": Head()}, takes_actions=True)
    return {"policy": Network({"policy": policy_head(spaces)}), **dict.fromkeys(CRITICS, critic)}


def _objectives(settings: SACSettings) -> list[Objective]:
    temperature = partial(alpha_loss, target=settings.target_entropy)
    return [
        Objective(critic_loss, trains=CRITICS, name="critic"),
        Objective(actor_loss, trains=["policy"], name="actor"),
        Objective(temperature, trains=["log_alpha"], name="alpha", lr="alpha_lr"),
    ]


def _distribution(ops: Ops, spaces: Spaces, outputs: Mapping[str, Tensor]) -> SquashedGaussian:
    return SquashedGaussian(ops, *ops.split(outputs["policy"], [spaces.actions.size] * 2))


SAC = Algorithm(
    name="SAC",
    settings=SACSettings,
    networks=_networks,
    scalars=lambda settings, spaces: {"log_alpha": math.log(settings.initial_alpha)},
    targets=lambda settings: dict.fromkeys(CRITICS, Target(blend=settings.tau)),
    noise=lambda settings, spaces: dict.fromkeys(("noise", "next_noise"), spaces.actions.shape),
    objectives=_objectives,
    coefficients=["gamma"],
    distribution=_distribution,
    optimizer=SyncReplayOptimizer,
    presets=Path(__file__).with_name("presets"),
)
DEFAULT_CONFIG = SAC.default_config()
SACTrainer = trainer_class(SAC, "SACTrainer")

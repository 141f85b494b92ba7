"""SAC and TD3: an off-policy actor, and twin critics with soft targets.

SAC's actor is random, with a learned temperature. TD3's is not, and trains less often than its
critics.
"""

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
    Units,
    policy_head,
    trainer_class,
)
from rlcore_sac import loss
from rlcore_sac.config import SACSettings, TD3Settings
from rlcore_sac.distribution import Squashed, SquashedGaussian
from rlcore_sac.loss import CRITICS

_PRESETS = Path(__file__).with_name("presets")
_UNITS = Units(value_heads=["q"], size=5.0)


def _networks(name: str, spaces: Spaces, actor: Head) -> Mapping[str, Network]:
    actions = spaces.actions
    # Bounded values are stored scaled to [-1, 1], which is where tanh puts them.
    is_bounded = np.isclose(actions.low, -1) & np.isclose(actions.high, 1)
    if not (actions.is_box and (is_bounded | (actions.low == actions.high)).all()):
        raise ConfigError(
            f"{name} needs Box actions with finite bounds, not {spaces.action_space}. PPO and "
            "IMPALA take any actions."
        )
    critic = Network({"q": Head()}, takes_actions=True)
    return {"policy": Network({"policy": actor}), **dict.fromkeys(CRITICS, critic)}


def _sac_objectives(settings: SACSettings) -> list[Objective]:
    temperature = partial(loss.alpha_loss, target=settings.target_entropy)
    return [
        Objective(loss.critic_loss, trains=CRITICS, name="critic"),
        Objective(loss.actor_loss, trains=["policy"], name="actor"),
        Objective(temperature, trains=["log_alpha"], name="alpha", lr="alpha_lr"),
    ]


def _distribution(ops: Ops, spaces: Spaces, outputs: Mapping[str, Tensor]) -> SquashedGaussian:
    return SquashedGaussian(ops, *ops.split(outputs["policy"], [spaces.actions.size] * 2))


SAC = Algorithm(
    name="SAC",
    settings=SACSettings,
    networks=lambda s, spaces: _networks("SAC", spaces, policy_head(spaces)),
    scalars=lambda s, spaces: {"log_alpha": math.log(s.initial_alpha)},
    targets=lambda s: dict.fromkeys(CRITICS, Target(blend=s.tau)),
    noise=lambda s, spaces: dict.fromkeys(("noise", "next_noise"), spaces.actions.shape),
    objectives=_sac_objectives,
    coefficients=["gamma"],
    distribution=_distribution,
    units=_UNITS,
    optimizer=SyncReplayOptimizer,
    presets=_PRESETS / "sac",
)

TD3 = Algorithm(
    name="TD3",
    settings=TD3Settings,
    networks=lambda s, spaces: _networks("TD3", spaces, Head(spaces.actions.size, gain=0.01)),
    targets=lambda s: dict.fromkeys(("policy", *CRITICS), Target(0, s.tau, every=s.policy_delay)),
    noise=lambda s, spaces: {"next_noise": spaces.actions.shape},
    objectives=lambda s: [
        Objective(loss.td3_critic_loss, trains=CRITICS, name="critic"),
        Objective(loss.td3_actor_loss, trains=["policy"], name="actor", every=s.policy_delay),
    ],
    coefficients=["gamma", "target_noise", "target_noise_clip"],
    distribution=lambda ops, spaces, outputs: Squashed(ops, outputs["policy"]),
    units=_UNITS,
    optimizer=SyncReplayOptimizer,
    presets=_PRESETS / "td3",
)

DEFAULT_CONFIG = SAC.default_config()
TD3_DEFAULT_CONFIG = TD3.default_config()
SACTrainer = trainer_class(SAC, "SACTrainer")
TD3Trainer = trainer_class(TD3, "TD3Trainer")

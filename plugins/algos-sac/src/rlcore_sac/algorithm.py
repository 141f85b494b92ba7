"""SAC and TD3: an off-policy actor, and twin critics with soft targets.

SAC's actor is random, with a learned temperature. TD3's is not, and trains less often than its
critics.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import (
    Algorithm,
    Categorical,
    Distribution,
    Head,
    Loss,
    Network,
    Networks,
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
from rlcore_sac import discrete, loss
from rlcore_sac.config import SACSettings, TD3Settings
from rlcore_sac.distribution import Squashed, SquashedGaussian
from rlcore_sac.loss import CRITICS

_PRESETS = Path(__file__).with_name("presets")
_UNITS = Units(value_heads=["q"], size=5.0)


def _box_networks(refusal: str, spaces: Spaces, actor: Head) -> Mapping[str, Network]:
    actions = spaces.actions
    # Bounded values are stored scaled to [-1, 1], which is where tanh puts them.
    is_bounded = np.isclose(actions.low, -1) & np.isclose(actions.high, 1)
    if not (actions.is_box and (is_bounded | (actions.low == actions.high)).all()):
        raise ConfigError(f"{refusal}, not {spaces.action_space}. PPO and IMPALA take any actions.")
    critic = Network({"q": Head()}, takes_actions=True)
    return {"policy": Network({"policy": actor}), **dict.fromkeys(CRITICS, critic)}


def _sac_networks(settings: SACSettings, spaces: Spaces) -> Mapping[str, Network]:
    actor = policy_head(spaces)
    if not spaces.actions.is_discrete:
        refusal = "SAC needs Box actions with finite bounds, or Discrete ones"
        return _box_networks(refusal, spaces, actor)
    critic = Network({"q": Head(spaces.actions.num_logits, gain=0.1)})
    return {"policy": Network({"policy": actor}), **dict.fromkeys(CRITICS, critic)}


def _either(
    for_box: Callable[..., Loss],
    for_discrete: Callable[..., Loss],
    ops: Ops,
    networks: Networks,
    *rest: Any,
    **options: Any,
) -> Loss:
    chosen = for_discrete if networks.spaces.actions.is_discrete else for_box
    return chosen(ops, networks, *rest, **options)


def _sac_objectives(settings: SACSettings) -> list[Objective]:
    critic = partial(_either, loss.critic_loss, discrete.critic_loss)
    actor = partial(_either, loss.actor_loss, discrete.actor_loss)
    alpha = partial(_either, loss.alpha_loss, discrete.alpha_loss, target=settings.target_entropy)
    return [
        Objective(critic, trains=CRITICS, name="critic"),
        Objective(actor, trains=["policy"], name="actor", every=settings.policy_delay),
        Objective(alpha, ["log_alpha"], "alpha", lr="alpha_lr", every=settings.policy_delay),
    ]


def _sac_targets(settings: SACSettings) -> Mapping[str, Target]:
    targets = dict.fromkeys(CRITICS, Target(blend=settings.tau))
    if settings.actor_tau < 1:
        targets["policy"] = Target(0, settings.actor_tau, settings.policy_delay, is_result=True)
    return targets


def _distribution(ops: Ops, spaces: Spaces, outputs: Mapping[str, Tensor]) -> Distribution:
    if spaces.actions.is_discrete:
        return Categorical(ops, outputs["policy"], outputs.get("action_mask"))
    return SquashedGaussian(ops, *ops.split(outputs["policy"], [spaces.actions.size] * 2))


def _sac_noise(settings: SACSettings, spaces: Spaces) -> Mapping[str, Sequence[int]]:
    names = () if spaces.actions.is_discrete else ("noise", "next_noise")
    return dict.fromkeys(names, spaces.actions.shape)


SAC = Algorithm(
    name="SAC",
    settings=SACSettings,
    networks=_sac_networks,
    scalars=lambda s, spaces: {"log_alpha": math.log(s.initial_alpha)},
    targets=_sac_targets,
    noise=_sac_noise,
    objectives=_sac_objectives,
    coefficients=["gamma"],
    distribution=_distribution,
    units=_UNITS,
    postprocess=loss.n_step_transitions,
    optimizer=SyncReplayOptimizer,
    presets=_PRESETS / "sac",
)

TD3 = Algorithm(
    name="TD3",
    settings=TD3Settings,
    networks=lambda s, spaces: _box_networks(
        "TD3 needs Box actions with finite bounds", spaces, Head(spaces.actions.size, gain=0.01)
    ),
    targets=lambda s: dict.fromkeys(("policy", *CRITICS), Target(0, s.tau, every=s.policy_delay)),
    noise=lambda s, spaces: {"next_noise": spaces.actions.shape},
    objectives=lambda s: [
        Objective(loss.td3_critic_loss, trains=CRITICS, name="critic"),
        Objective(loss.td3_actor_loss, trains=["policy"], name="actor", every=s.policy_delay),
    ],
    coefficients=["gamma", "target_noise", "target_noise_clip"],
    distribution=lambda ops, spaces, outputs: Squashed(ops, outputs["policy"]),
    units=_UNITS,
    postprocess=loss.n_step_transitions,
    optimizer=SyncReplayOptimizer,
    presets=_PRESETS / "td3",
)

DEFAULT_CONFIG = SAC.default_config()
TD3_DEFAULT_CONFIG = TD3.default_config()
SACTrainer = trainer_class(SAC, "SACTrainer")
TD3Trainer = trainer_class(TD3, "TD3Trainer")

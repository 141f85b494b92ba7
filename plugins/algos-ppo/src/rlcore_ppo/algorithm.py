"""PPO: an actor-critic that takes several clipped steps on each fresh batch."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rlcore.api import (
    Algorithm,
    Head,
    Network,
    Objective,
    Spaces,
    SyncSamplesOptimizer,
    Units,
    policy_head,
    trainer_class,
)
from rlcore_ppo.advantages import add_advantages, centre_advantages, follow_spread
from rlcore_ppo.config import PPOSettings
from rlcore_ppo.loss import adapt_kl_coeff, ppo_loss


def networks(settings: PPOSettings, spaces: Spaces) -> Mapping[str, Network]:
    heads = {"policy": policy_head(spaces, settings.initial_log_std), "value": Head(critic=True)}
    return {"policy": Network(heads)}


def _after_batch(
    state: Mapping[str, float], metrics: Mapping[str, float], settings: PPOSettings
) -> Mapping[str, float]:
    return {**adapt_kl_coeff(state, metrics, settings), **follow_spread(state, metrics)}


PPO = Algorithm(
    name="PPO",
    settings=PPOSettings,
    networks=networks,
    objectives=lambda settings: [Objective(partial(ppo_loss, settings), trains=["policy"])],
    coefficients=["clip_param", "vf_loss_coeff", "entropy_coeff"],
    units=Units(value_heads=["value"], size=3.0),
    optimizer=SyncSamplesOptimizer,
    record=["vf_preds"],
    postprocess=add_advantages,
    prepare_batch=centre_advantages,
    initial_state=lambda settings: {"kl_coeff": settings.kl_coeff, "advantage_scale": 0.0},
    after_optimizer_step=_after_batch,
    presets=Path(__file__).with_name("presets"),
)
DEFAULT_CONFIG = PPO.default_config()
PPOTrainer = trainer_class(PPO, "PPOTrainer")

"""PPO's settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, PositiveFloat

from rlcore.api import Schedule, Settings, Spaces, SyncSamplesSettings, with_default
from rlcore_ppo.tasks import TUNED_TOGETHER, defaults_for


class PPOSettings(SyncSamplesSettings):
    spellings = {"lambda_": "lambda"}
    together = TUNED_TOGETHER

    num_envs_per_worker: int = with_default(Settings, "num_envs_per_worker", 8)
    train_batch_size: int = with_default(Settings, "train_batch_size", 2048)
    sgd_minibatch_size: int | None = with_default(SyncSamplesSettings, "sgd_minibatch_size", 128)
    num_sgd_iter: int = with_default(SyncSamplesSettings, "num_sgd_iter", 10)
    lr: float = with_default(Settings, "lr", 5e-4)
    gamma: float = with_default(Settings, "gamma", 0.995)
    grad_clip: float | None = with_default(Settings, "grad_clip", 5.0)

    initial_log_std: float = Field(
        -0.5,
        ge=-10,
        le=10,
        description="Log of the first deviation of Box actions, whose bounds are -1 and 1.",
    )
    lambda_: float = Field(
        0.95, alias="lambda", ge=0, le=1, description="GAE's trace decay; 1 gives plain returns."
    )
    clip_param: float = Field(
        0.2,
        gt=0,
        allow_inf_nan=False,
        description="How far from 1 a probability ratio can go and still be rewarded.",
    )
    clip_param_schedule: Schedule | None = Field(
        None, description="[timesteps, value] points; overrides clip_param."
    )
    vf_clip_param: PositiveFloat | None = Field(
        None,
        description="How far a value can usefully move within a batch, in the rewards' units.",
    )
    vf_loss_coeff: float = Field(
        0.5,
        ge=0,
        allow_inf_nan=False,
        description="Weight of the value loss, which is the mean squared error.",
    )
    entropy_coeff: float = Field(
        0.004, ge=0, allow_inf_nan=False, description="Weight of the entropy bonus."
    )
    entropy_coeff_schedule: Schedule | None = Field(
        None, description="[timesteps, value] points; overrides entropy_coeff."
    )
    kl_coeff: float = Field(
        0.0,
        ge=0,
        allow_inf_nan=False,
        description="First weight of the adaptive KL penalty; 0 turns it off.",
    )
    kl_target: PositiveFloat = Field(
        0.01, description="The KL divergence a batch that a kl_coeff above 0 adapts to."
    )
    target_kl: PositiveFloat | None = Field(
        None,
        description="End the passes over a batch once a minibatch's `kl` is 1.5 times this.",
    )

    def for_task(self, spaces: Spaces) -> Mapping[str, Any]:
        return defaults_for(self, spaces)

    def ends_passes(self, metrics: Mapping[str, float]) -> bool:
        return self.target_kl is not None and metrics.get("kl", 0.0) > 1.5 * self.target_kl

    @property
    def may_end_passes(self) -> bool:
        return self.target_kl is not None or type(self).ends_passes is not PPOSettings.ends_passes

"""The settings of SAC and of TD3."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from rlcore.api import ModelSettings, Spaces, SyncReplaySettings, with_default

_Parent = SyncReplaySettings


class SACModelSettings(ModelSettings):
    fcnet_hiddens: list[PositiveInt] = with_default(ModelSettings, "fcnet_hiddens", [256, 256])
    fcnet_activation: Literal["tanh", "relu", "elu", "swish", "silu", "linear"] = with_default(
        ModelSettings, "fcnet_activation", "relu"
    )
    fcnet_init: Literal["orthogonal", "uniform"] = with_default(
        ModelSettings, "fcnet_init", "uniform"
    )
    free_log_std: bool = with_default(ModelSettings, "free_log_std", False)


class TwinCriticSettings(SyncReplaySettings):
    """What the two have in common."""

    refused = {
        **SyncReplaySettings.refused,
        "normalize_actions": "actions are always squashed into their bounds; remove it.",
        "model.vf_share_layers": "the actor and each critic have their own layers; remove it.",
    }
    with_memory = {
        "rollout_fragment_length": 64,
        "train_batch_size": 256,
        "training_intensity": 64,
        "model.max_seq_len": 8,
        "model.fcnet_hiddens": [128],
    }

    timesteps_per_iteration: int = with_default(_Parent, "timesteps_per_iteration", 1000)
    rollout_fragment_length: int = with_default(_Parent, "rollout_fragment_length", 8)
    buffer_size: int = with_default(_Parent, "buffer_size", 1_000_000)
    train_batch_size: int = with_default(_Parent, "train_batch_size", 128)
    training_intensity: float | None = with_default(_Parent, "training_intensity", 128)
    lr: float = with_default(_Parent, "lr", 1e-3)
    model: SACModelSettings = Field(default_factory=SACModelSettings.model_construct)

    n_step: PositiveInt = Field(1, description="Rewards that a target sums before it bootstraps.")
    tau: float = Field(0.005, gt=0, le=1, description="How fast the target networks follow.")


class SACSettings(TwinCriticSettings):
    when_absent = {**TwinCriticSettings.when_absent, "policy_delay": 1}
    with_memory = {
        **TwinCriticSettings.with_memory,
        "model.layer_norm": False,
        "tau": 0.005,
        "policy_delay": 1,
    }

    # Normalised critics stay sound behind quicker targets, and a rarer actor pays for the norms.
    model: SACModelSettings = Field(
        default_factory=partial(SACModelSettings.model_construct, layer_norm=True)
    )
    tau: float = with_default(TwinCriticSettings, "tau", 0.02)
    initial_alpha: PositiveFloat = Field(
        0.02, description="The first temperature: the worth of entropy, in scaled rewards."
    )
    alpha_lr: NonNegativeFloat = Field(1e-3, description="The temperature's learning rate.")
    target_entropy: FiniteFloat | None = Field(
        None,
        description="What the temperature steers toward. By default -1 for each value of a Box, "
        "or a fifth of the most that Discrete actions can have.",
    )
    policy_delay: PositiveInt = Field(
        2, description="Updates of the critics for each of the actor and of the temperature."
    )
    actor_tau: float = Field(
        1.0,
        gt=0,
        le=1,
        description="Below 1, the policy that is evaluated and exported is a running mean of the "
        "actor's weights, and this is how fast it follows.",
    )

    @field_validator("target_entropy", mode="before")
    @classmethod
    def _auto_is_the_default(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value == "auto" else value

    def for_task(self, spaces: Spaces) -> Mapping[str, Any]:
        joints = spaces.actions.size if spaces.actions.is_box else 0
        sensed = sum(leaf.size for leaf in spaces.observations.leaves)
        if joints < 3 or sensed < 10 or not self.model.is_plain:
            return {}
        return {
            # One norm keeps the values bounded. With more, runs settle on an early gait.
            "model.layer_norm": "last",
            "learning_starts": 1000 * min(joints, 5),
            "actor_tau": 0.002,
        }


class TD3Settings(TwinCriticSettings):
    refused = {
        **TwinCriticSettings.refused,
        "model.free_log_std": "the actor has no spread; set exploration_config.stddev instead.",
    }

    exploration_config: dict[str, Any] = with_default(
        _Parent,
        "exploration_config",
        {"type": "GaussianNoise", "stddev": 0.1, "random_timesteps": 10_000},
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

"""The settings that IQL and TD3BC share."""

from typing import Literal

from pydantic import Field, PositiveInt

from rlcore.api import ModelSettings, Settings, with_default
from rlcore_bc.config import LoggedSettings

_NO_WORKERS = "the learner draws from the logs itself; remove it."
_NO_MEMORY = "it learns from single steps; put what matters of the past in the observation."


class OfflineModelSettings(ModelSettings):
    fcnet_hiddens: list[PositiveInt] = with_default(ModelSettings, "fcnet_hiddens", [256, 256])
    fcnet_activation: Literal["tanh", "relu", "elu", "swish", "silu", "linear"] = with_default(
        ModelSettings, "fcnet_activation", "relu"
    )
    fcnet_init: Literal["orthogonal", "uniform"] = with_default(
        ModelSettings, "fcnet_init", "uniform"
    )


class OfflineSettings(LoggedSettings):
    spellings = {"batch_size": "train_batch_size"}
    refused = {
        **LoggedSettings.refused,
        **dict.fromkeys(
            (
                *("num_workers", "num_gpus_per_worker", "rollout_fragment_length"),
                *("fake_sampler", "compress_observations", "num_multi_gpu_tower_stacks"),
            ),
            _NO_WORKERS,
        ),
        **dict.fromkeys(("model.use_lstm", "model.memory"), _NO_MEMORY),
        "normalize_actions": "actions are always squashed into their bounds; remove it.",
        "model.vf_share_layers": "the actor and each critic have their own layers; remove it.",
    }

    timesteps_per_iteration: int = with_default(Settings, "timesteps_per_iteration", 256_000)
    train_batch_size: int = with_default(Settings, "train_batch_size", 256)
    lr: float = with_default(Settings, "lr", 1e-3)
    model: OfflineModelSettings = Field(default_factory=OfflineModelSettings.model_construct)

    tau: float = Field(0.005, gt=0, le=1, description="How fast the target networks follow.")
    alpha_lr: float = Field(
        0.01, ge=0, le=1, description="How fast the temperature follows the advantages' size."
    )
    estimate_interval: int | None = with_default(LoggedSettings, "estimate_interval", None)

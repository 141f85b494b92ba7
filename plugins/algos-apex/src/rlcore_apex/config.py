"""The settings of DQN and of Ape-X."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from rlcore.api import (
    AsyncReplaySettings,
    ModelSettings,
    Section,
    Settings,
    SyncReplaySettings,
    with_default,
)

_MODEL = ModelSettings.model_construct(
    fcnet_activation="relu", fcnet_init="uniform", vf_share_layers=True
)


class QLearningSettings(Section):
    """What the two have in common."""

    model: ModelSettings = with_default(Settings, "model", _MODEL)
    num_envs_per_worker: int = with_default(Settings, "num_envs_per_worker", 4)
    grad_clip: float | None = with_default(Settings, "grad_clip", 10.0)
    prioritized_replay: bool = with_default(SyncReplaySettings, "prioritized_replay", True)

    double_q: bool = Field(True, description="The network picks the action that the target rates.")
    dueling: bool = Field(True, description="Q is a state's value plus each action's advantage.")
    hiddens: list[PositiveInt] = Field([], description="Widths of each head's own hidden layers.")
    n_step: PositiveInt = Field(5, description="Rewards that a target sums before it bootstraps.")
    target_network_update_freq: NonNegativeInt = Field(
        250,
        description="Steps between target updates: sampled steps for DQN, trained steps for APEX. "
        "0 means after every batch.",
    )
    tau: float = Field(1.0, gt=0, le=1, description="How far an update moves the target network.")
    worker_side_prioritization: bool = Field(
        False, description="Workers compute first priorities. Otherwise they are the highest yet."
    )


class DQNSettings(QLearningSettings, SyncReplaySettings):
    unscaled = {"lr": 2e-3, "buffer_size": 50_000, "model.fcnet_init": "orthogonal"}

    lr: float = with_default(Settings, "lr", 1e-3)
    buffer_size: int = with_default(SyncReplaySettings, "buffer_size", 100_000)
    train_batch_size: int = with_default(Settings, "train_batch_size", 128)
    training_intensity: float | None = with_default(SyncReplaySettings, "training_intensity", 16.0)
    exploration_config: dict[str, Any] = with_default(
        Settings,
        "exploration_config",
        {
            "type": "EpsilonGreedy",
            "initial_epsilon": 1.0,
            "final_epsilon": 0.02,
            "epsilon_timesteps": 10_000,
        },
    )


class ApexSettings(QLearningSettings, AsyncReplaySettings):
    smaller_run = "The defaults are for a large machine: on a laptop, use --preset small."
    unscaled = {"model.fcnet_init": "orthogonal"}

    num_workers: int = with_default(Settings, "num_workers", 32)
    num_gpus: int = with_default(Settings, "num_gpus", 1)
    lr: float = with_default(Settings, "lr", 5e-4)
    n_step: int = with_default(QLearningSettings, "n_step", 3)
    buffer_size: int = with_default(AsyncReplaySettings, "buffer_size", 2_000_000)
    learning_starts: int = with_default(AsyncReplaySettings, "learning_starts", 50_000)
    training_intensity: float | None = with_default(AsyncReplaySettings, "training_intensity", 1.0)
    train_batch_size: int = with_default(Settings, "train_batch_size", 512)
    rollout_fragment_length: int = with_default(Settings, "rollout_fragment_length", 50)
    target_network_update_freq: int = with_default(
        QLearningSettings, "target_network_update_freq", 500_000
    )
    timesteps_per_iteration: int = with_default(Settings, "timesteps_per_iteration", 25_000)
    min_iter_time_s: float = with_default(Settings, "min_iter_time_s", 30)
    exploration_config: dict[str, Any] = with_default(
        Settings, "exploration_config", {"type": "PerWorkerEpsilonGreedy"}
    )
    worker_side_prioritization: bool = with_default(
        QLearningSettings, "worker_side_prioritization", True
    )

"""The settings of DQN, Ape-X and R2D2."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rlcore.api import (
    AsyncReplaySettings,
    ModelSettings,
    Section,
    Settings,
    Spaces,
    SyncReplaySettings,
    with_default,
)

_MODEL = ModelSettings.model_construct(
    fcnet_activation="relu", fcnet_init="uniform", vf_share_layers=True
)


def epsilon_greedy_over(timesteps: int) -> Any:
    """The field `exploration_config`, with an epsilon that falls for so many steps."""
    ends = {"initial_epsilon": 1.0, "final_epsilon": 0.02}
    default = {"type": "EpsilonGreedy", **ends, "epsilon_timesteps": timesteps}
    return with_default(Settings, "exploration_config", default)


class QLearningSettings(Section):
    """What they have in common."""

    model: ModelSettings = with_default(Settings, "model", _MODEL)
    num_envs_per_worker: int = with_default(Settings, "num_envs_per_worker", 4)
    grad_clip: float | None = with_default(Settings, "grad_clip", 10.0)
    prioritized_replay: bool = with_default(SyncReplaySettings, "prioritized_replay", True)

    double_q: bool = Field(True, description="The network picks the action that the target rates.")
    dueling: bool = Field(True, description="Q is a state's value plus each action's advantage.")
    hiddens: list[PositiveInt] = Field([], description="Widths of each head's own hidden layers.")
    n_step: PositiveInt = Field(5, description="Rewards that a target sums before it bootstraps.")
    n_step_through_exploration: bool = Field(
        False,
        description="Those sums take in exploring steps too, as published. A policy then shuns "
        "places where exploring costs much.",
    )
    target_network_update_freq: NonNegativeInt = Field(
        250,
        description="Steps between target updates: sampled steps for DQN, trained steps for APEX. "
        "0 means after every batch.",
    )
    tau: float = Field(1.0, gt=0, le=1, description="How far an update moves the target network.")
    td_error_loss_fn: Literal["mse", "huber"] = Field(
        "mse",
        description="mse fits the mean return. huber slights rare large rewards, and is for those "
        "that are clipped anyway.",
    )
    worker_side_prioritization: bool = Field(
        False, description="Workers compute first priorities. Otherwise they are the highest yet."
    )
    use_h_function: bool = Field(
        False, description="Learn about the square root of large values: R2D2's value rescaling."
    )
    num_atoms: PositiveInt = Field(
        1, le=1000, description="Above 1, learn a distribution of returns over so many values."
    )
    v_min: FiniteFloat | None = Field(
        None, description="The lowest of those values. By default they follow the returns' scale."
    )
    v_max: FiniteFloat | None = Field(None, description="The highest, in the rewards' units too.")
    noisy: bool = Field(False, description="The heads learn noise on their weights, to explore.")
    sigma0: float = Field(0.5, ge=0, le=1e6, description="The first size of that noise.")

    @field_validator("noisy", "sigma0", mode="before")
    @classmethod
    def _unset_is_default(cls, value: Any, info: ValidationInfo) -> Any:
        is_unset = value in (None, -1, [], {})
        return cls.model_fields[str(info.field_name)].default if is_unset else value

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        low, high = self.v_min, self.v_max
        is_sound = low is not None and high is not None and -1e30 < low < high < 1e30
        if self.num_atoms > 1 and (low, high) != (None, None) and not is_sound:
            raise ValueError("Give both v_min and v_max, with v_min the lower, or neither")
        if self.noisy and not self.sigma0:
            raise ValueError("noisy needs a sigma0 above 0")
        if (self.num_atoms > 1 or self.use_h_function) and self.model.vf_share_layers is False:
            raise ValueError(
                "With num_atoms or use_h_function the heads share their layers. Remove "
                "model.vf_share_layers"
            )
        return self

    @property
    def support(self) -> tuple[float, float] | None:
        """The atoms' range in the user's units, if it was given."""
        if self.num_atoms == 1 or self.v_min is None or self.v_max is None:
            return None
        return self.v_min, self.v_max


_WINDOWS: dict[str, Any] = {"use_h_function": True, "rollout_fragment_length": 80}
_R2D2 = _WINDOWS | {"train_batch_size": 320, "lr": 1.5e-3, "target_network_update_freq": 320}

_FOR_GRIDS = {
    "model.fcnet_hiddens": [128],
    "model.layer_norm": True,
    "lr": 2.5e-4,
    "training_intensity": 4,
    "target_network_update_freq": 1000,
    "exploration_config.epsilon_timesteps": 100_000,
}
"""A game on a grid has far more states than replay holds, and quicker learning only memorises."""
_FOR_RAINBOW = {"model.fcnet_hiddens": [128, 128], "training_intensity": 8}
"""Atoms need a wider network. Half as many updates keep the time near that of the defaults."""


class DQNSettings(QLearningSettings, SyncReplaySettings):
    with_memory = _R2D2

    lr: float = with_default(Settings, "lr", 1e-3)
    buffer_size: int = with_default(SyncReplaySettings, "buffer_size", 100_000)
    train_batch_size: int = with_default(Settings, "train_batch_size", 128)
    training_intensity: float | None = with_default(SyncReplaySettings, "training_intensity", 16.0)
    exploration_config: dict[str, Any] = epsilon_greedy_over(10_000)

    def for_task(self, spaces: Spaces) -> Mapping[str, Any]:
        if not self.model.is_plain:
            return {}
        if spaces.observations.has_grid_filters:
            return _FOR_GRIDS
        return _FOR_RAINBOW if self.num_atoms > 1 and self.noisy else {}


class R2D2Settings(DQNSettings):
    """DQN's, as they are with `use_lstm`."""

    model: ModelSettings = with_default(
        Settings, "model", _MODEL.model_copy(update={"use_lstm": True})
    )
    lr: float = with_default(Settings, "lr", _R2D2["lr"])
    use_h_function: bool = with_default(DQNSettings, "use_h_function", True)
    rollout_fragment_length: int = with_default(
        Settings, "rollout_fragment_length", _R2D2["rollout_fragment_length"]
    )
    train_batch_size: int = with_default(Settings, "train_batch_size", _R2D2["train_batch_size"])
    target_network_update_freq: int = with_default(
        DQNSettings, "target_network_update_freq", _R2D2["target_network_update_freq"]
    )


class ApexSettings(QLearningSettings, AsyncReplaySettings):
    with_memory = _WINDOWS
    smaller_run = "The defaults are for a large machine: on a laptop, use --preset small."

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

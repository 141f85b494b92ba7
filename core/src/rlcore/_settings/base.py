"""The settings that every algorithm has."""

import math
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Union, get_args, get_origin

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from rlcore._settings.model import ModelSettings
from rlcore._settings.multiagent import MultiAgentSettings
from rlcore._settings.schedule import AnySchedule, Schedule, value_at
from rlcore._settings.section import Section, plain_copy

MOST_ACTORS = 100_000
"""Of one role. It is more than a Ray cluster holds."""


class Settings(Section):
    """An algorithm subclasses this to add settings and to change defaults (see `with_default`)."""

    spellings: ClassVar[Mapping[str, str]] = {
        "min_sample_timesteps_per_iteration": "timesteps_per_iteration",
        "min_time_s_per_iteration": "min_iter_time_s",
        "sample_batch_size": "rollout_fragment_length",
        "exploration": "exploration_config",
        "num_rollout_workers": "num_workers",
        "num_env_runners": "num_workers",
        "num_envs_per_env_runner": "num_envs_per_worker",
        "evaluation_num_episodes": "evaluation_duration",
        "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    }
    """Other names that are accepted, as dotted keys. A subclass's entries add to these."""
    refused: ClassVar[Mapping[str, str]] = {}
    """Dotted keys that this algorithm refuses, each with what to do instead."""
    unmerged: ClassVar[tuple[str, ...]] = ()
    """Keys whose dict a later layer replaces whole. Other dicts merge."""
    with_memory: ClassVar[Mapping[str, Any]] = {}
    """By dotted key, the defaults that differ under `model.use_lstm`."""
    together: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """Groups of dotted keys. Where one of a group is given, `for_task` changes none of it."""
    when_absent: ClassVar[Mapping[str, Any]] = {"model.grid_filters": 0, "model.layer_norm": False}
    """By dotted key, what a setting is for a checkpoint that was written before it existed."""
    shaping: ClassVar[tuple[str, ...]] = ()
    """Its own settings that shape the networks. Like `model`, they come with saved weights."""
    run_wide: ClassVar[bool] = True
    """A class that says this itself, as an optimizer's does, has settings that no policy of a game
    can have for itself. The same holds for every add-on's."""
    smaller_run: ClassVar[str] = ""
    """A sentence for when the machine lacks a GPU, such as one that names a preset."""

    env: Any = Field(
        None,
        description="A Gymnasium id, a registered name, a class, a callable or 'module:Name'.",
    )
    env_config: dict[Any, Any] = Field({}, description="Arguments for the environment.")
    wrappers: list[Any] = Field(
        [],
        description="Gymnasium wrappers, innermost first: each 'module:Name', or "
        "{'module:Name': {arguments}}.",
    )
    observation_keys: list[str | int] | None = Field(
        None,
        min_length=1,
        description="The parts of a Dict or Tuple observation to use, with / between nested keys. "
        "By default, all that a network can take.",
    )
    env_schedule: dict[str, AnySchedule] = Field(
        {}, description="For attributes or setters of the environment, [timesteps, value] points."
    )
    info_keys: list[str] = Field(
        [], description="Entries of an episode's last info to report, with / between nested keys."
    )
    seed: NonNegativeInt | None = Field(None, description="By default a random one is drawn.")
    framework: str | None = Field(
        None, description="torch, tf, jax, numpy or another. By default, the first installed."
    )
    timesteps_per_iteration: NonNegativeInt = Field(
        4000, description="Least steps in an iteration."
    )
    min_iter_time_s: NonNegativeFloat = Field(
        0, allow_inf_nan=False, description="Least seconds in an iteration."
    )
    checkpoint_freq: NonNegativeInt = Field(
        0, description="Iterations between a run's checkpoints; 0 leaves it to the timer."
    )
    checkpoint_interval_s: PositiveFloat | None = Field(
        300, description="Most seconds between a run's checkpoints. Early on there are more."
    )
    keep_checkpoints_num: PositiveInt = Field(
        3, description="How many recent checkpoints a run keeps, beside its best."
    )
    evaluation_interval: NonNegativeInt | None = Field(
        None, description="Iterations between evaluations."
    )
    evaluation_duration: PositiveInt = Field(10, description="Episodes in an evaluation.")
    evaluation_num_workers: NonNegativeInt = Field(
        0, le=MOST_ACTORS, description="Remote evaluation workers."
    )
    evaluation_max_episode_steps: PositiveInt = Field(
        100_000, description="An evaluation episode is cut off after this many steps."
    )
    evaluation_task: Literal["final", "current"] = Field(
        "final", description="Evaluate at the end of env_schedule, or where training is."
    )
    metrics_num_episodes_for_smoothing: PositiveInt = Field(
        100, lt=2**63, description="Episodes that the reported return averages."
    )
    initial_weights: str | None = Field(
        None, description="A run folder or checkpoint whose policy the run starts from."
    )
    initial_weights_partial: bool = Field(
        False, description="Take what fits of them, where the algorithm or the actions differ."
    )
    value_warmup_steps: NonNegativeInt = Field(
        10_000, description="Steps for which initial_weights' policy waits for values that are new."
    )
    callbacks: Any = Field(
        None,
        description="A `Callbacks` class or object, 'module:Class', a dict of functions, or a list "
        "of those.",
    )
    trackers: dict[str, dict[str, Any]] = Field(
        {}, description="Where else results go: names such as mlflow or wandb, with any options."
    )

    num_workers: NonNegativeInt = Field(
        0, le=MOST_ACTORS, description="Remote workers; 0 samples in process."
    )
    num_cpus_per_worker: NonNegativeFloat = Field(
        1, description="CPUs that a worker reserves on a cluster."
    )
    num_gpus_per_worker: NonNegativeFloat = Field(
        0, description="GPUs that a worker reserves, for convolutional and custom models."
    )
    num_envs_per_worker: PositiveInt = Field(1, description="Environments stepped together.")
    vectorization_mode: Literal["sync", "async"] = Field(
        "sync", description="async steps each environment in a process of its own, side by side."
    )
    native_vector_env: bool = Field(
        True, description="Use a Gymnasium id's own vector implementation where it has one."
    )
    rollout_fragment_length: PositiveInt = Field(
        32, description="Steps of each environment in a fragment."
    )
    observation_filter: Literal["auto", "NoFilter", "MeanStdFilter"] = Field(
        "auto",
        description="auto standardises Box observations for the built-in networks, but for images "
        "and flags. MeanStdFilter standardises every Box, for custom models too.",
    )
    max_one_hot: PositiveInt | None = Field(
        4096,
        description="An observation with more choices is stored as indices, and is made one-hot "
        "only as a network reads it. null stores all one-hot.",
    )
    reward_filter: Literal["auto", "NoFilter"] = Field(
        "auto",
        description="auto learns values on the running scale of the returns, and limits outliers.",
    )
    clip_rewards: bool | PositiveFloat | None = Field(
        None, description="true trains on the reward's sign; a number clips it to that size."
    )
    terminal_on_life_loss: bool = Field(
        False,
        description="Train as if the episode ended where the info's `lives` falls. The game goes "
        "on, and is scored whole.",
    )
    normalize_actions: bool = Field(
        True, description="Scale Box actions from [-1, 1] to their bounds. Otherwise only clip."
    )
    compress_observations: bool = Field(False, description="Pack observations with LZ4.")
    fake_sampler: bool = Field(
        False, description="Resend one fragment for ever, to measure the rest of the pipeline."
    )
    exploration_config: dict[str, Any] = Field(
        {"type": "StochasticSampling"}, description="The exploration's `type` and its options."
    )
    max_worker_restarts: NonNegativeInt = Field(
        3, description="Failures in a row after which a remote actor is still replaced."
    )
    sample_timeout_s: PositiveFloat | None = Field(
        120, description="Seconds without a step after which another process counts as hung."
    )

    gamma: float = Field(0.99, ge=0, le=1, description="Discount.")
    lr: float = Field(1e-3, ge=0, le=1e6, description="Learning rate.")
    lr_schedule: Schedule | None = Field(None, description="[timesteps, lr] points; overrides lr.")
    lr_halved_at: PositiveInt | None = Field(
        None,
        description="Without lr_schedule, lr is divided by 1 + the steps so far over this, so that "
        "the policy comes to rest. null keeps it as it is.",
    )
    grad_clip: PositiveFloat | None = Field(None, description="Largest global gradient norm.")
    train_batch_size: PositiveInt = Field(1024, description="Steps in a training batch.")
    opt_type: Literal["adam", "rmsprop"] = Field("adam", description="The update rule.")
    adam_epsilon: float = Field(1e-5, ge=1e-30, description="Added to Adam's denominator.")
    decay: float = Field(0.99, ge=0, lt=1, description="RMSprop's decay.")
    momentum: float = Field(0.0, ge=0, lt=1, description="RMSprop's momentum.")
    epsilon: float = Field(1e-5, ge=1e-30, description="Added to RMSprop's denominator.")
    precision: Literal["float32", "bfloat16"] = Field(
        "float32", description="Of the built-in networks' products. All else stays float32."
    )
    compile: bool = Field(
        True,
        description="Let the backend record or compile each step; false makes it a plain call.",
    )
    num_gpus: NonNegativeInt = Field(0, description="GPUs for the learner.")
    fake_gpus: bool = Field(
        False, alias="_fake_gpus", description="Run the num_gpus replicas on the CPU."
    )
    num_multi_gpu_tower_stacks: PositiveInt = Field(
        1, description="Batches that may wait ready on the learner's devices."
    )
    num_learner_threads: PositiveInt | None = Field(
        None, le=10_000, description="By default it follows the model's size and the free cores."
    )
    model: ModelSettings = Field(default_factory=ModelSettings.model_construct)
    multiagent: MultiAgentSettings = Field(default_factory=MultiAgentSettings.model_construct)

    @field_validator("multiagent", mode="before")
    @classmethod
    def _off_is_empty(cls, value: Any) -> Any:
        return {} if value in (None, False, [], -1) else value

    @field_validator("initial_weights", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("opt_type", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("min_iter_time_s", mode="before")
    @classmethod
    def _null_is_no_least(cls, value: Any) -> Any:
        return 0 if value is None else value

    @field_validator("num_gpus", mode="before")
    @classmethod
    def _whole_gpus(cls, value: Any) -> Any:
        if isinstance(value, float) and value > 0 and value % 1 > 0:
            raise ValueError(
                f"the learner takes whole GPUs; give {math.ceil(value)}, or 0 for none"
            )
        return value

    @field_validator("callbacks", mode="before")
    @classmethod
    def _check_callbacks(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(cls._check_callbacks, value))
        if isinstance(value, str) and ":" not in value:
            raise ValueError("it must name a class as 'module:Class'; remove it to have none")
        if isinstance(value, dict):
            return {name: hook for name, hook in value.items() if hook is not None}
        return value

    @field_validator("trackers", "env_schedule", mode="before")
    @classmethod
    def _null_is_none(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("wrappers", "observation_keys", "info_keys", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None:
            return plain_copy(cls.model_fields[str(info.field_name)].default)
        return value if isinstance(value, list | tuple) else [value]

    @field_validator("wrappers")
    @classmethod
    def _check_wrappers(cls, entries: list[Any]) -> list[Any]:
        for entry in entries:
            pairs = list(entry.items()) if isinstance(entry, Mapping) else [(entry, None)]
            name, arguments = pairs[0] if len(pairs) == 1 else (None, None)
            is_named = callable(name) or (isinstance(name, str) and ":" in name)
            if not is_named or not isinstance(arguments, dict | None):
                raise ValueError(
                    "each is 'module:Name' or {'module:Name': {arguments}}, as in "
                    "{'gymnasium.wrappers:TimeLimit': {max_episode_steps: 200}}"
                )
        return entries

    @classmethod
    def translate(cls, layer: dict[str, Any]) -> dict[str, Any]:
        """Rewrite one layer of given settings, for what `spellings` cannot say."""
        return layer

    def for_task(self, spaces: Any) -> Mapping[str, Any]:
        """By dotted key, the defaults that differ for these `Spaces`, in a new run.

        The environments and the actors exist by then, so these can only shape acting and learning.
        """
        return {}

    @property
    def learner_gpus(self) -> int:
        """The learner's replicas that are GPUs, real or fake."""
        return self.num_gpus

    def fewer_gpus(self, count: int) -> str:
        """How a user makes `learner_gpus` that many."""
        return f"Set num_gpus to {count}"

    @property
    def worker_gpus(self) -> float:
        return self.num_gpus_per_worker

    def fragment_length(self, num_envs: int) -> int:
        """T for a worker that turns out to have `num_envs` environments."""
        return self.rollout_fragment_length

    def value_at(self, name: str, timestep: int) -> float:
        """A numeric setting, or its `<name>_schedule` where there is one."""
        if points := getattr(self, f"{name}_schedule", None):
            return value_at(points, timestep)
        if name == "lr" and self.lr_halved_at:
            return self.lr / (1 + timestep / self.lr_halved_at)
        return float(getattr(self, name))


def with_default(parent: type[Section], name: str, default: Any) -> Any:
    """A parent's field with another default: `lr: float = with_default(Settings, "lr", 3e-4)`."""
    inherited = parent.model_fields[name]
    field = Field(default, alias=inherited.alias, description=inherited.description)
    field.metadata.extend(inherited.metadata)
    # The limits of `PositiveInt | None` lie in the annotation, which the subclass writes anew.
    kinds = [kind for kind in get_args(inherited.annotation) if kind is not type(None)]
    if len(kinds) == 1 and get_origin(inherited.annotation) is Union:
        field.metadata.extend(getattr(kinds[0], "__metadata__", ()))
    return field

"""The settings that both replay optimizers read."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from rlcore._errors import ConfigError, suggest
from rlcore._settings.base import Settings
from rlcore._settings.section import Section

_GROUP = "replay_buffer_config"
_GROUP_KEYS = {
    "capacity": "buffer_size",
    "learning_starts": "learning_starts",
    "prioritized_replay": "prioritized_replay",
    "prioritized_replay_alpha": "prioritized_replay_alpha",
    "prioritized_replay_beta": "prioritized_replay_beta",
    "prioritized_replay_eps": "prioritized_replay_eps",
    "alpha": "prioritized_replay_alpha",
    "beta": "prioritized_replay_beta",
    "worker_side_prioritization": "worker_side_prioritization",
}
_NEUTRAL = {
    "replay_sequence_length": 1,
    "storage_unit": "timesteps",
    "replay_mode": "independent",
    "no_local_replay_buffer": True,
    "replay_buffer_shards_colocated_with_driver": False,
    "_enable_replay_buffer_api": True,
}
"""Values that ask for just what replay always does."""
_TYPES = {
    f"{agents}{kind}{unit}ReplayBuffer": bool(kind)
    for agents in ("", "MultiAgent")
    for kind in ("", "Prioritized")
    for unit in ("", "Episode")
}
"""RLlib's buffer classes, and whether each is prioritized."""


class ReplayOptions(Section):
    debug: bool = Field(False, description="Add each shard's statistics and timers to results.")


class ReplaySettings(Settings):
    spellings = {
        "num_steps_sampled_before_learning_starts": "learning_starts",
        **{f"{_GROUP}.{key}": setting for key, setting in _GROUP_KEYS.items()},
    }
    refused = {"model.use_lstm": "replay keeps single steps; stack frames in the environment."}

    buffer_size: PositiveInt = Field(50_000, description="Steps that replay keeps, in all.")
    learning_starts: NonNegativeInt = Field(
        1000, description="Steps that must reach replay before learning starts."
    )
    training_intensity: float | None = Field(
        None,
        gt=0,
        allow_inf_nan=False,
        description="Steps trained for each step sampled. null leaves the ratio free.",
    )
    prioritized_replay: bool = Field(False, description="Draw steps by their TD errors.")
    prioritized_replay_alpha: float = Field(
        0.6, ge=0, le=1, description="The exponent of priorities; 0 draws uniformly."
    )
    prioritized_replay_beta: float = Field(
        0.4, ge=0, le=1, description="The exponent of importance weights; 1 removes all bias."
    )
    prioritized_replay_eps: float = Field(
        1e-6, gt=0, allow_inf_nan=False, description="Added to every priority."
    )
    store_buffer_in_checkpoints: bool = Field(
        False, description="Save replay too. Otherwise a resumed run waits for learning_starts."
    )
    optimizer: ReplayOptions = Field(default_factory=ReplayOptions.model_construct)

    @classmethod
    def translate(cls, layer: dict[str, Any]) -> dict[str, Any]:
        layer = super().translate(layer)
        given = layer.pop(_GROUP, {})
        if not isinstance(given, dict):
            raise ConfigError(f"{_GROUP} must hold keys with values, not {given!r}.")
        group = {k: x for k, x in given.items() if k not in _NEUTRAL or x != _NEUTRAL[k]}
        if "type" in group:
            kind = group.pop("type")
            name = getattr(kind, "__name__", str(kind)).rpartition(".")[2]
            if name not in _TYPES:
                raise ConfigError(
                    f"{_GROUP}.type cannot be {kind!r}: replay is uniform (ReplayBuffer) or "
                    f"prioritized (PrioritizedReplayBuffer).{suggest(name, _TYPES)}"
                )
            if group.setdefault("prioritized_replay", _TYPES[name]) != _TYPES[name]:
                raise ConfigError(f"{_GROUP}.prioritized_replay contradicts its type, {name}.")
        for key, value in group.items():
            if key in _NEUTRAL:
                raise ConfigError(f"{_GROUP}.{key} can only be {_NEUTRAL[key]!r}, not {value!r}.")
            if key not in _GROUP_KEYS:
                hint = suggest(str(key), _GROUP_KEYS) or f" It takes {', '.join(_GROUP_KEYS)}."
                raise ConfigError(f"Unknown setting '{_GROUP}.{key}'.{hint}")
        return layer | ({_GROUP: group} if group else {})

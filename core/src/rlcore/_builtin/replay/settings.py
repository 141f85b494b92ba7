"""The settings that both replay optimizers read."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from rlcore.api import Section, Settings

_GROUP = "replay_buffer_config"
_GROUP_KEYS = {
    "capacity": "buffer_size",
    "learning_starts": "learning_starts",
    "min_size_for_sampling": "learning_starts",
    "prioritized_replay": "prioritized_replay",
    "prioritized_replay_alpha": "prioritized_replay_alpha",
    "prioritized_replay_beta": "prioritized_replay_beta",
    "prioritized_replay_eps": "prioritized_replay_eps",
    "replay_burn_in": "burn_in",
    "alpha": "prioritized_replay_alpha",
    "beta": "prioritized_replay_beta",
    "worker_side_prioritization": "worker_side_prioritization",
}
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
        "replay_burn_in": "burn_in",
        **{f"{_GROUP}.{key}": setting for key, setting in _GROUP_KEYS.items()},
    }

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
    burn_in: NonNegativeInt | None = Field(
        None,
        le=10_000,
        description="With memory, the steps before those that a window trains on, which only bring "
        "the stored memory up to date. By default, model.max_seq_len.",
    )
    prioritized_replay: bool = Field(False, description="Draw steps by their TD errors.")
    prioritized_replay_alpha: float = Field(
        0.6, ge=0, le=1, description="The exponent of priorities; 0 draws uniformly."
    )
    prioritized_replay_beta: float = Field(
        1.0, ge=0, le=1, description="The exponent of importance weights; under 1 biases values."
    )
    prioritized_replay_eps: float = Field(
        0.1,
        gt=0,
        allow_inf_nan=False,
        description="Added to every priority, which is a TD error in scaled returns.",
    )
    store_buffer_in_checkpoints: bool = Field(
        True, description="Save replay too. Otherwise a resumed run waits for learning_starts."
    )
    optimizer: ReplayOptions = Field(default_factory=ReplayOptions.model_construct)

    @property
    def burn_in_steps(self) -> int:
        """A window is cut from one fragment, so no more can be of use."""
        asked = self.model.max_seq_len if self.burn_in is None else self.burn_in
        return min(asked, self.rollout_fragment_length)

    @classmethod
    def translate(cls, layer: dict[str, Any]) -> dict[str, Any]:
        """A buffer's class says whether replay is prioritized. Validation refuses any other."""
        group = layer.get(_GROUP)
        if isinstance(group, dict) and "type" in group:
            kind = group["type"]
            name = getattr(kind, "__name__", str(kind)).rpartition(".")[2].removesuffix("'>")
            prioritized = _TYPES.get(name)
            # RLlib's defaults hold -1 under a key that another has replaced.
            if name in _TYPES and group.get("prioritized_replay", -1) in (-1, prioritized):
                rest = {key: value for key, value in group.items() if key != "type"}
                layer = layer | {_GROUP: rest | {"prioritized_replay": prioritized}}
        return super().translate(layer)

"""The settings that both replay optimizers read."""

from pydantic import Field, NonNegativeInt, PositiveInt

from rlcore.api import Section, Settings


class ReplayOptions(Section):
    debug: bool = Field(False, description="Add each shard's statistics and timers to results.")


class ReplaySettings(Settings):
    run_wide = True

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

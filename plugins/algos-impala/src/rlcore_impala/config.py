"""IMPALA's settings."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from rlcore.api import AsyncSamplesSettings, Schedule, Settings, with_default


class ImpalaSettings(AsyncSamplesSettings):
    num_envs_per_worker: int = with_default(Settings, "num_envs_per_worker", 32)
    lr: float = with_default(Settings, "lr", 2e-3)
    grad_clip: float | None = with_default(Settings, "grad_clip", 0.5)

    vtrace_clip_rho_threshold: PositiveFloat = Field(
        1.0, description="Cap on the importance ratios in the value targets."
    )
    vtrace_clip_pg_rho_threshold: PositiveFloat = Field(
        1.0, description="Cap on the importance ratios in the policy gradient."
    )
    max_ratio_shift: PositiveFloat | None = Field(
        0.25,
        description="A stale step stops pushing its action once the importance ratio has moved "
        "this far from 1 that way, fading from half as far. null gives the paper's gradient.",
    )
    vf_lr_factor: PositiveFloat | None = Field(
        None,
        le=1e6,
        description="Multiplies the learning rate of the value's last layer. By default it is 10 "
        "for a built-in MLP under Adam, and otherwise 1.",
    )
    vf_loss_coeff: NonNegativeFloat = Field(
        0.5, description="Weight of the value loss, which is half the mean squared error."
    )
    entropy_coeff: NonNegativeFloat = Field(
        0.002, description="Weight of the entropy bonus, against advantages in scaled returns."
    )
    entropy_coeff_schedule: Schedule | None = Field(
        None, description="[timesteps, value] points; overrides entropy_coeff."
    )

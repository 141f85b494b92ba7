"""IMPALA: an actor-critic that learns from slightly stale actors, corrected by V-trace."""

from pathlib import Path

from rlcore.api import Algorithm, AsyncSamplesOptimizer, Objective, actor_critic, trainer_class
from rlcore_impala.config import ImpalaSettings
from rlcore_impala.loss import impala_loss

IMPALA = Algorithm(
    name="IMPALA",
    settings=ImpalaSettings,
    networks=actor_critic,
    objectives=lambda settings: [Objective(impala_loss, trains=["policy"])],
    coefficients=[
        "gamma",
        "vf_loss_coeff",
        "entropy_coeff",
        "vtrace_clip_rho_threshold",
        "vtrace_clip_pg_rho_threshold",
    ],
    optimizer=AsyncSamplesOptimizer,
    presets=Path(__file__).with_name("presets"),
)
DEFAULT_CONFIG = IMPALA.default_config()
ImpalaTrainer = trainer_class(IMPALA, "ImpalaTrainer")

"""IMPALA: an actor-critic that learns from slightly stale actors, corrected by V-trace."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from rlcore.api import (
    Algorithm,
    AsyncSamplesOptimizer,
    Head,
    Network,
    Objective,
    Spaces,
    Units,
    policy_head,
    trainer_class,
)
from rlcore_impala.config import ImpalaSettings
from rlcore_impala.loss import impala_loss

UNITS = Units(value_heads=["value"], size=2.0)


def networks(settings: ImpalaSettings, spaces: Spaces) -> Mapping[str, Network]:
    # Adam moves a weight by about lr an update, and a value that cannot keep up with the returns
    # biases every advantage. Wide or unbounded features keep up unaided.
    model = settings.model
    is_mlp = not (model.custom_model or model.has_memory or spaces.observations.convolved)
    factor = settings.vf_lr_factor or (10 if is_mlp and settings.opt_type == "adam" else 1)
    heads = {"policy": policy_head(spaces), "value": Head(critic=True, lr_factor=factor)}
    return {"policy": Network(heads)}


def objectives(settings: ImpalaSettings) -> list[Objective]:
    return [Objective(partial(impala_loss, max_shift=settings.max_ratio_shift), trains=["policy"])]


IMPALA = Algorithm(
    name="IMPALA",
    settings=ImpalaSettings,
    networks=networks,
    objectives=objectives,
    coefficients=[
        "gamma",
        "vf_loss_coeff",
        "entropy_coeff",
        "vtrace_clip_rho_threshold",
        "vtrace_clip_pg_rho_threshold",
    ],
    # Nothing here rests on earlier outputs, and it learns sooner if the first layer keeps its size.
    units=replace(UNITS, keeps_outputs=False),
    optimizer=AsyncSamplesOptimizer,
    presets=Path(__file__).with_name("presets"),
)
DEFAULT_CONFIG = IMPALA.default_config()
ImpalaTrainer = trainer_class(IMPALA, "ImpalaTrainer")

"""When this plugin takes a command over. Every launch imports this, so the rest comes later."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from rlcore import ConfigError
from rlcore.tools import Evaluation, Launch
from rlcore_experiments.grids import holds_grid
from rlcore_experiments.seeds.folder import seed_folders

Seeds = Annotated[
    int | None, typer.Option(min=1, max=1000, help="Run this many seeds side by side.")
]
Taker = Callable[[Any], None] | None


def train_seeds(launch: Launch, seeds: Seeds = None) -> Taker:
    plan = launch.plan
    if seeds and holds_grid(plan.layers):
        raise ConfigError("A sweep takes no --seeds. Give seed a grid_search of its own.")
    if not seeds and not (plan.resume and plan.out and seed_folders(plan.out)):
        return None
    from rlcore_experiments.seeds.training import run_seeds

    return partial(run_seeds, count=seeds)


def resume_seeds(launch: Launch, seeds: Seeds = None) -> Taker:
    if seeds and (folder := launch.plan.out) and not seed_folders(folder):
        raise ConfigError(f"--seeds adds to a folder of several seeds, and {folder} is not one.")
    return train_seeds(launch, seeds)


def train_sweep(launch: Launch) -> Taker:
    if not holds_grid(launch.plan.layers):
        return None
    from rlcore_experiments.tune._sweep import run_sweep

    return run_sweep


def evaluate_seeds(asked: Evaluation) -> Taker:
    if not seed_folders(asked.folder):
        return None
    from rlcore_experiments.seeds.evaluating import evaluate_each

    return evaluate_each

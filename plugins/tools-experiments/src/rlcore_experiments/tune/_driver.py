"""Call Ray's `tune.run` with rlcore's defaults, once Ray is running."""

import copy
import shutil
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune
from ray.tune.experiment import Experiment, Trial
from ray.tune.schedulers import PopulationBasedTraining, PopulationBasedTrainingReplay

from rlcore import Error, RunError
from rlcore.api import Settings, is_private_ray
from rlcore.tools import RunFolder, carrying, handling
from rlcore_experiments.tune._driver_context import DriverContext
from rlcore_experiments.tune._folders import RunLogs, folder_name, trial_name
from rlcore_experiments.tune._job import Job
from rlcore_experiments.tune._space import choices_in, for_tune
from rlcore_experiments.tune._storage import storage_folder
from rlcore_experiments.tune._trainable import Driving, driving, trainable_class


class TrialError(RunError, tune.TuneError):
    """Some trials failed. The message holds their causes."""


def failure_of(trial: Trial) -> BaseException | None:
    """What a failed trial raised."""
    if trial.status != Trial.ERROR:
        return None
    try:
        error = trial.get_pickled_error()
    except Exception:  # Not every exception can be unpickled.
        error = None
    return getattr(error, "cause", None) or error or RunError(trial.get_error())


def failure_report(trials: list[Trial]) -> str | None:
    """Each distinct cause, with the first trial that met it."""
    failed = {trial: error for trial in trials if (error := failure_of(trial))}
    causes: dict[str, Trial] = {}
    for trial, error in failed.items():
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        causes.setdefault(f"{kind}{error}", trial)
    lines = "".join(f"\n  - {cause}\n    See {t.path}/error.txt" for cause, t in causes.items())
    return f"{len(failed)} of {len(trials)} trials failed:{lines}" if failed else None


def _checkpointing(options: dict[str, Any], keep: int | None) -> tune.CheckpointConfig:
    """What the caller left open follows a plain run: save at the end, and keep the best."""
    config = copy.copy(options.get("checkpoint_config")) or tune.CheckpointConfig()
    if isinstance(config, dict):
        config = tune.CheckpointConfig(**config)
    config.checkpoint_at_end = options.pop("checkpoint_at_end", config.checkpoint_at_end)
    if config.checkpoint_at_end is None:
        config.checkpoint_at_end = True
    if config.num_to_keep is None and keep is not None:
        config.num_to_keep = keep
        if config.checkpoint_score_attribute is None:
            config.checkpoint_score_attribute = options.get("metric") or "episode_reward_mean"
            config.checkpoint_score_order = (options.get("metric") and options.get("mode")) or "max"
    return config


def drive_algorithm(
    job: Job, space: dict[str, Any], foreseen: list[Settings], given: Mapping[str, Any]
) -> tune.ExperimentAnalysis:
    options = {key: value for key, value in given.items() if value is not None}
    defaults = job.algorithm.default_config()
    population = isinstance(
        options.get("scheduler"), PopulationBasedTraining | PopulationBasedTrainingReplay
    )
    keep = max((s.keep_checkpoints_num for s in foreseen), default=defaults["keep_checkpoints_num"])
    # A paused member of a population may be waiting to restore any of the others' checkpoints.
    prunes = not population or "keep_checkpoints_num" in space
    options["checkpoint_config"] = _checkpointing(options, keep if prunes else None)
    sweep = Driving(job)
    options["callbacks"] = [sweep, RunLogs(job), *options.get("callbacks", ())]
    options.setdefault("reuse_actors", population)
    options.setdefault("trial_name_creator", trial_name)
    options.setdefault("trial_dirname_creator", folder_name)
    raises = options.pop("raise_on_failed_trial", True)
    options["raise_on_failed_trial"] = False

    trainable = trainable_class(job.algorithm.name, DriverContext(job, space, foreseen))
    token = driving.set(sweep)
    try:
        with carrying(cloudpickle, choices_in(space), is_private_ray()):
            analysis = drive(trainable, space, defaults, options)
    finally:
        driving.reset(token)
    if raises and (report := failure_report(analysis.trials)):
        raise TrialError(report)
    return analysis


def drive(
    trainable: Any, space: dict[str, Any], defaults: Mapping[str, Any], options: dict[str, Any]
) -> tune.ExperimentAnalysis:
    config, made = for_tune(space, defaults), None
    if not options.get("storage_path") and not options.get("name"):
        name = Experiment.get_trainable_name(trainable)
        made = RunFolder.new(name, space.get("env")).path.absolute()
        options["name"] = made.name
    filesystem = options.get("storage_filesystem")
    options["storage_path"] = storage_folder(options.get("storage_path"), filesystem)
    try:
        # Tune leaves its handlers in place, where they would swallow the next Ctrl-C.
        with handling(getattr(signal, x) for x in ("SIGINT", "SIGUSR1") if hasattr(signal, x)):
            analysis: tune.ExperimentAnalysis = tune.run(trainable, config=config, **options)
    finally:
        if made:
            _remove_if_unused(made)
    return analysis


def _remove_if_unused(folder: Path) -> None:
    if folder.exists() and all(file.name.startswith(".") for file in folder.iterdir()):
        shutil.rmtree(folder, ignore_errors=True)

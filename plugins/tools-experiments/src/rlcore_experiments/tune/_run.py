"""`tune.run`: check what can be checked, start Ray, and only then import Tune."""

from __future__ import annotations

import importlib
import math
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import rlcore
from rlcore import ConfigError
from rlcore.api import Algorithm, Settings
from rlcore.tools import find_algorithm, usable_cores
from rlcore_experiments.tune._job import Job
from rlcore_experiments.tune._storage import check_storage

if TYPE_CHECKING:
    from ray.tune import ExperimentAnalysis

_TUNES_OWN_STOPS = (
    "done timestamp iterations_since_restore time_since_restore timesteps_since_restore"
).split()
_MOVED = {
    "rlcore._errors": "rlcore",
    "rlcore._sampling.callbacks": "rlcore",
    "rlcore._exploration.stochastic": "rlcore.api",
    "rlcore._exploration.value_based": "rlcore.api",
    "rlcore._maths.distributions": "rlcore.api",
    "rlcore.tune._space": "rlcore_experiments.tune._space",
}
"""Tune's records of stored sweeps are pickles, which may name these modules."""


def import_ray_tune() -> Any:
    try:
        from ray import tune
    except ImportError as error:
        raise ConfigError(f"Sweeps need Ray Tune, which failed to import: {error}") from error
    for old, new in _MOVED.items():
        sys.modules.setdefault(old, importlib.import_module(new))
    return tune


def algorithm_of(trainable: Any) -> Algorithm | None:
    """None for a trainable of the user's own. Tune must never see a name that it does not know."""
    if callable(trainable) and not isinstance(getattr(trainable, "algorithm", None), Algorithm):
        return None
    try:
        return find_algorithm(trainable)
    except ConfigError:
        registry = sys.modules.get("ray.tune.registry")
        if isinstance(trainable, str) and registry and registry._has_trainable(trainable):
            return None
        raise


def job_for(algorithm: Algorithm, stop: Any) -> tuple[Job, Any]:
    """The job, and the part of `stop` that is left to Tune."""
    if isinstance(stop, Mapping):
        left = {key: value for key, value in stop.items() if key in _TUNES_OWN_STOPS}
        return Job(algorithm, {key: x for key, x in stop.items() if key not in left}), left
    if not (stop is None or callable(stop) or isinstance(stop, list)):
        raise ConfigError(
            f"stop takes a dict such as {{'timesteps_total': 1e5}}, a function or a Stopper, not "
            f"{stop!r}."
        )
    return Job(algorithm, {}), stop


def checked_space(config: Any) -> dict[str, Any]:
    if config is not None and not isinstance(config, Mapping):
        raise ConfigError(f"Settings must be a dict, not {config!r}.")
    return dict(config or {})


def start_ray(job: Job | None, foreseen: Sequence[Settings]) -> None:
    """Trials get every core, and at least as many CPUs as the largest of them asks for."""
    with patch.dict(os.environ, OMP_NUM_THREADS=""):  # It limits one process, and not the sweep.
        cores = usable_cores()
    asked = [job.request(settings).required_resources["CPU"] for settings in foreseen if job]
    rlcore.init(math.ceil(max([cores, *asked])))
    import_ray_tune()


def run(
    run_or_experiment: Any,
    *,
    config: Mapping[str, Any] | None = None,
    stop: Any = None,
    **options: Any,
) -> ExperimentAnalysis:
    """Run a sweep, with the arguments and the return value of `ray.tune.run`.

    It takes an algorithm's name, an `Algorithm`, a trainer class, or any trainable of Tune's.
    Results go under ./runs unless `storage_path` is given.
    """
    algorithm, space = algorithm_of(run_or_experiment), checked_space(config)
    if (folder := options.pop("local_dir", None)) and not options.get("storage_path"):
        options["storage_path"] = folder
    check_storage(options.get("storage_path"), options.get("storage_filesystem"))
    if options.get("resume") and not options.get("name"):
        raise ConfigError("resume needs `name`, the sweep's folder under runs/ or storage_path.")
    if algorithm is None:
        start_ray(None, ())
        from rlcore_experiments.tune._driver import drive

        return drive(run_or_experiment, space, {}, options | {"stop": stop})
    if options.get("resources_per_trial"):
        raise ConfigError(
            "resources_per_trial is not supported: a trial reserves what its settings need. Set "
            "num_workers, num_cpus_per_worker, num_learner_threads and num_gpus."
        )
    job, left = job_for(algorithm, stop)
    # A restored sweep's trials have their settings, which need not be given again.
    foreseen = [] if options.get("resume_config") and not space else job.foreseen(space)
    start_ray(job, foreseen)
    from rlcore_experiments.tune._driver import drive_algorithm

    return drive_algorithm(job, space, foreseen, options | {"stop": left})

"""`tune.run`: check what can be checked, start Ray, and only then import Tune."""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcore._actors import runtime
from rlcore._base.errors import ConfigError, explained
from rlcore._base.machine import allowed_cores
from rlcore._config.names import find_algorithm
from rlcore._plugins import host
from rlcore._plugins.references import OLD_MODULES
from rlcore._settings.base import Settings
from rlcore._training.resources import resource_request
from rlcore.interfaces.algorithm import Algorithm
from rlcore.tune._job import Job

if TYPE_CHECKING:
    from ray.tune import ExperimentAnalysis

_TUNES_OWN_STOPS = (
    "done timestamp iterations_since_restore time_since_restore timesteps_since_restore"
).split()


def import_ray_tune() -> Any:
    try:
        from ray import tune
    except ImportError as error:
        raise ConfigError(f"Sweeps need Ray Tune.{host.extra_hint('tune')}") from error
    for old, new in OLD_MODULES.items():  # Tune's own records are pickles, which may name them.
        if old.startswith("rlcore._"):
            sys.modules.setdefault(old, importlib.import_module(new))
    return tune


def algorithm_of(trainable: Any) -> Algorithm | None:
    """None for a trainable of the user's own. Tune must never see a name that it does not know."""
    if isinstance(trainable, str):
        registry = sys.modules.get("ray.tune.registry")
        if (
            not host.find("algorithm", trainable)
            and registry
            and registry._has_trainable(trainable)
        ):
            return None
    elif callable(trainable) and not isinstance(getattr(trainable, "algorithm", None), Algorithm):
        return None
    return find_algorithm(trainable)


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


def check_storage(path: Any, filesystem: Any) -> None:
    if filesystem is not None and not path:
        raise ConfigError("storage_filesystem needs a storage_path, the folder on it.")


def storage_folder(path: Any, filesystem: Any) -> str:
    """Tune takes no relative path, and its own default is in the home folder."""
    if filesystem is not None or "://" in str(path):
        return str(path)
    folder = Path(path or "runs").expanduser().absolute()
    with explained(ConfigError, f"Cannot write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


def start_ray(algorithm: Algorithm | None, foreseen: Sequence[Settings]) -> None:
    """Trials get every core, and at least as many CPUs as the largest of them asks for."""
    cores = allowed_cores()
    requests = [resource_request(algorithm, settings) for settings in foreseen if algorithm]
    runtime.init(math.ceil(max([cores, *(each.required_resources["CPU"] for each in requests)])))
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
        from rlcore.tune._driver import drive

        return drive(run_or_experiment, space, {}, options | {"stop": stop})
    if options.get("resources_per_trial"):
        raise ConfigError(
            "resources_per_trial is not supported: a trial reserves what its settings need. Set "
            "num_workers, num_cpus_per_worker, num_learner_threads and num_gpus."
        )
    job, left = job_for(algorithm, stop)
    # A restored sweep's trials have their settings, which need not be given again.
    foreseen = [] if options.get("resume_config") and not space else job.foreseen(space)
    start_ray(algorithm, foreseen)
    from rlcore.tune._driver import drive_algorithm

    return drive_algorithm(job, space, foreseen, options | {"stop": left})

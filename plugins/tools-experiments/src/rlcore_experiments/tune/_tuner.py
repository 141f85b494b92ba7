"""Ray's `Tuner`, with its sweep going through rlcore's `run`."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rlcore import CheckpointError
from rlcore.tools import RunFolder
from rlcore_experiments.tune._run import (
    algorithm_of,
    checked_space,
    import_ray_tune,
    job_for,
    run,
)
from rlcore_experiments.tune._storage import check_storage, storage_folder

if TYPE_CHECKING:
    from ray.tune import ResultGrid, RunConfig, TuneConfig, Tuner as RaysTuner


def _located(path: str | os.PathLike[str], filesystem: Any) -> str:
    is_remote = filesystem is not None or "://" in str(path)
    return str(path if is_remote else Path(path).expanduser().absolute())


class Tuner:
    """It takes what `ray.tune.Tuner` takes, and any algorithm as the trainable."""

    def __init__(
        self,
        trainable: Any,
        *,
        param_space: dict[str, Any] | None = None,
        tune_config: TuneConfig | None = None,
        run_config: RunConfig | None = None,
    ) -> None:
        algorithm, space = algorithm_of(trainable), checked_space(param_space)
        tune = import_ray_tune()
        from ray.train.constants import DEFAULT_STORAGE_PATH

        config: Any = copy.copy(run_config) or tune.RunConfig()
        if algorithm:
            job_for(algorithm, config.stop)[0].foreseen(space)
            config.checkpoint_config = checkpoints = copy.copy(config.checkpoint_config)
            # Left open, it would make Tune look the name up.
            checkpoints.checkpoint_at_end = checkpoints.checkpoint_at_end is not False
        known_as = algorithm.name if algorithm else trainable
        if config.storage_path == DEFAULT_STORAGE_PATH:
            config.storage_path = None
            check_storage(None, config.storage_filesystem)
            name = tune.Experiment.get_trainable_name(known_as)
            config.name = config.name or RunFolder.new(name, space.get("env")).path.name
        config.storage_path = storage_folder(config.storage_path, config.storage_filesystem)
        self._trainable = trainable
        self._tuner: RaysTuner = tune.Tuner(
            known_as, param_space=space, tune_config=tune_config, run_config=config
        )

    @classmethod
    def can_restore(cls, path: str | os.PathLike[str], storage_filesystem: Any = None) -> bool:
        where = _located(path, storage_filesystem)
        return bool(import_ray_tune().Tuner.can_restore(where, storage_filesystem))

    @classmethod
    def restore(cls, path: str | os.PathLike[str], trainable: Any, **options: Any) -> Self:
        """Go on with a sweep that was cut short. This unpickles the folder's files."""
        algorithm, filesystem = algorithm_of(trainable), options.get("storage_filesystem")
        if not cls.can_restore(path, filesystem):
            raise CheckpointError(f"{path} holds no sweep that a Tuner ran.")
        tuner = object.__new__(cls)
        tuner._trainable = trainable
        tuner._tuner = import_ray_tune().Tuner.restore(
            _located(path, filesystem), algorithm.name if algorithm else trainable, **options
        )
        return tuner

    def fit(self) -> ResultGrid:
        from unittest.mock import patch

        def run_ours(run_or_experiment: Any, **options: Any) -> Any:
            return run(self._trainable, **options)

        # Ray has no hook between a Tuner's arguments and its call of `run`.
        with patch("ray.tune.impl.tuner_internal.run", run_ours):
            return self._tuner.fit()

    def get_results(self) -> ResultGrid:
        return self._tuner.get_results()

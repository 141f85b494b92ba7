"""A trainer as a Tune trainable."""

import logging
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar

from ray import tune
from ray.tune.result import RESULT_DUPLICATE, SHOULD_CHECKPOINT

from rlcore import CheckpointError, ConfigError
from rlcore.tools import RunFolder, Trial
from rlcore_experiments.tune._bundles import check_reserved, trial_bundles
from rlcore_experiments.tune._driver_context import DriverContext
from rlcore_experiments.tune._job import Job

CUT_SHORT = "checkpoint_cut_short"
"""Where a trial saves when it is ended from outside, which Tune's own checkpoints leave out."""


class Driving(tune.Callback):
    def __init__(self, job: Job) -> None:
        self.job, self.started = job, False

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        # In its first step Tune makes every trial that it can, before it starts any.
        self.started = True


driving: ContextVar[Driving | None] = ContextVar("driving", default=None)
"""The sweep that this thread drives. Tune asks the class for resources, and passes no more."""


class AlgorithmTrainable(tune.Trainable):
    """The trainer is built at the first need, so that a restored trial builds only one."""

    driver: ClassVar[DriverContext]
    _last_result: Any
    _progress_metrics = ["timesteps_total", "time_total_s", "episode_reward_mean", "mean_loss"]

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        sweep = driving.get() or Driving(cls.driver.job())
        try:
            bundles = trial_bundles(sweep.job, sweep.job.checked(config))
        except ConfigError:
            if not sweep.started:
                raise
            # Raising would end the other trials. This one meets the same error when it starts.
            bundles = [{"CPU": 0.01}]
        return tune.PlacementGroupFactory(bundles)

    def setup(self, config: dict[str, Any]) -> None:
        for chatty in ("ray.train._internal.storage", "ray.tune.trainable.trainable"):
            logging.getLogger(chatty).setLevel(logging.WARNING)
        self.driver.settle()
        self._job, self._given = self.driver.job(), config
        self._trial: Trial | None = None
        self._restored_result: dict[str, Any] = {}
        self._unsaved = False

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._close()
        self.setup(dict(new_config))
        return True

    def _open(self, checkpoint: Path | None) -> Trial:
        self._close()
        plan = self.driver.unpack(self._job.plan(self._given))
        bundles = trial_bundles(self._job, plan.settings())
        if reserved := self.trial_resources:
            check_reserved(bundles, reserved.required_resources)
        known_as = str(self.trial_id), str(self.trial_name)
        self._trial = trial = Trial(plan, self._newest(checkpoint), *known_as)
        self.config = self._given | {x: trial.trainer.config[x] for x in ("seed", "framework")}
        return trial

    def _newest(self, known: Path | None) -> Path | None:
        """In a resumed sweep, what the trial saved after the last checkpoint that Tune knows."""
        since = RunFolder(known).checkpoint().saved_at if known else 0
        if folder := self._cut_short_folder():
            with suppress(CheckpointError):
                if since < RunFolder(folder).checkpoint().saved_at < self.driver.packed_at:
                    return folder
        return known

    def _cut_short_folder(self) -> Path | None:
        storage = self._storage
        is_local = storage and storage.storage_filesystem.type_name == "local"
        return Path(storage.trial_fs_path, CUT_SHORT) if storage and is_local else None

    def step(self) -> dict[str, Any]:
        trial = self._trial or self._open(None)
        restored, self._restored_result = self._restored_result, {}
        if restored and trial.is_done(restored):
            return {RESULT_DUPLICATE: True}
        result = trial.trainer.train()
        self._unsaved = True
        # Tune overwrites time_total_s with its own sum, which a run's checkpoint does not restore.
        self._time_total = result["time_total_s"] - result["time_this_iter_s"]
        done = trial.is_done(result) or bool(result.get("done"))
        return result | {"done": done, SHOULD_CHECKPOINT: trial.is_save_due}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        (self._trial or self._open(None)).save(Path(checkpoint_dir), self.driver.importable)
        self._unsaved = False

    def restore(self, checkpoint_path: Any) -> None:
        super().restore(checkpoint_path)
        self._last_result = self._restored_result = getattr(checkpoint_path, "metrics", {})

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Take the weights and the progress. The settings stay this trial's own."""
        self._open(Path(checkpoint))

    def cleanup(self) -> None:
        try:
            if self._unsaved and (folder := self._cut_short_folder()):
                self.save_checkpoint(str(folder))
        finally:
            self._close()

    def _close(self) -> None:
        trial, self._trial = self._trial, None
        if trial:
            trial.trainer.stop()


def trainable_class(name: str, driver: DriverContext) -> type[AlgorithmTrainable]:
    return type(name, (AlgorithmTrainable,), {"driver": driver})

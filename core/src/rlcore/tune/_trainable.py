"""A trainer as a Tune trainable."""

import logging
import time
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar

from ray import tune
from ray.tune.result import RESULT_DUPLICATE, SHOULD_CHECKPOINT

from rlcore._base.errors import CheckpointError, ConfigError
from rlcore._config.layers import chosen_keys
from rlcore._format.checkpoint import Checkpoint, open_checkpoint, write_checkpoint
from rlcore._training.run_folder import is_save_due
from rlcore._training.saved_settings import inherited
from rlcore._training.trainer import Trainer, open_trainer
from rlcore.tune._bundles import check_reserved, trial_bundles
from rlcore.tune._driver_context import DriverContext
from rlcore.tune._job import Job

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
            bundles = trial_bundles(sweep.job.algorithm, sweep.job.checked(config))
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
        self._trainer: Trainer | None = None
        self._restored_result: dict[str, Any] = {}
        self._unsaved = False

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._close()
        self.setup(dict(new_config))
        return True

    def _open(self, checkpoint: Checkpoint | None) -> Trainer:
        self._close()
        algorithm = self._job.algorithm
        settings = self.driver.unpack(self._job.settings(self._given))
        checkpoint = self._newest(checkpoint)
        chosen = chosen_keys(algorithm.settings, *self._job.layers(self._given))
        if checkpoint and checkpoint.version == 1:
            settings = inherited(algorithm, settings, checkpoint, "The checkpoint", chosen=chosen)
        bundles = trial_bundles(algorithm, settings)
        if reserved := self.trial_resources:
            check_reserved(bundles, reserved.required_resources)
        self._stop = self._job.stop(settings)
        self._trainer = trainer = open_trainer(algorithm, settings, checkpoint, chosen)
        # A trial may go on from another's checkpoint, and stays itself.
        trainer._tracking.key, trainer._tracking.name = str(self.trial_id), str(self.trial_name)
        self._saved_at = time.monotonic()
        self.config = self._given | {key: trainer.config[key] for key in ("seed", "framework")}
        return trainer

    def _newest(self, known: Checkpoint | None) -> Checkpoint | None:
        """In a resumed sweep, what the trial saved after the last checkpoint that Tune knows."""
        if folder := self._cut_short_folder():
            with suppress(CheckpointError):
                own = Checkpoint.read(folder)
                since = known.data["saved_at"] if known else 0
                if since < own.data["saved_at"] < self.driver.packed_at:
                    return own
        return known

    def _cut_short_folder(self) -> Path | None:
        storage = self._storage
        is_local = storage and storage.storage_filesystem.type_name == "local"
        return Path(storage.trial_fs_path, CUT_SHORT) if storage and is_local else None

    def step(self) -> dict[str, Any]:
        trainer = self._trainer or self._open(None)
        restored, self._restored_result = self._restored_result, {}
        if restored and self._stop.reached(restored):
            return {RESULT_DUPLICATE: True}
        result = trainer.train()
        self._unsaved = True
        self._stop.check_keys(result)
        # Tune overwrites time_total_s with its own sum, which a run's checkpoint does not restore.
        self._time_total = result["time_total_s"] - result["time_this_iter_s"]
        due = is_save_due(trainer.settings, trainer.iteration, self._saved_at)
        done = bool(result.get("done") or self._stop.reached(result))
        return result | {"done": done, SHOULD_CHECKPOINT: due}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        trainer = self._trainer or self._open(None)
        data, parts = trainer._contents()
        data["config"] = self.driver.with_references(data["config"], trainer.settings.to_dict())
        data["run"] = {}  # Marks it as automatic: the latest counts, even with fewer steps.
        write_checkpoint(Path(checkpoint_dir), data, parts)
        trainer._call("on_checkpoint", trainer, checkpoint_dir)
        self._saved_at, self._unsaved = time.monotonic(), False

    def restore(self, checkpoint_path: Any) -> None:
        super().restore(checkpoint_path)
        self._last_result = self._restored_result = getattr(checkpoint_path, "metrics", {})

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Take the weights and the progress. The settings stay this trial's own."""
        self._open(open_checkpoint(checkpoint))

    def cleanup(self) -> None:
        try:
            if self._unsaved and (folder := self._cut_short_folder()):
                self.save_checkpoint(str(folder))
        finally:
            self._close()

    def _close(self) -> None:
        trainer, self._trainer = self._trainer, None
        if trainer:
            trainer.stop()


def trainable_class(name: str, driver: DriverContext) -> type[AlgorithmTrainable]:
    return type(name, (AlgorithmTrainable,), {"driver": driver})

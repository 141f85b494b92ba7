"""A whole run: train until a stop condition holds, logging and saving on the way."""

import logging
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rlcore._base.errors import ConfigError, RunError, explained
from rlcore._config.layers import chosen_keys
from rlcore._config.names import find_algorithm
from rlcore._format.checkpoint import open_checkpoint
from rlcore._format.logs import Logs, flatten
from rlcore._format.trust import needs_trust
from rlcore._format.values import encode
from rlcore._training.run_folder import RunFolder, is_save_due, new_run_path, run_root
from rlcore._training.saved_settings import restored_settings, saved_algorithm
from rlcore._training.setup import checked_settings
from rlcore._training.signals import Interruption
from rlcore._training.stop import Stop
from rlcore._training.trainer import open_trainer

_log = logging.getLogger("rlcore")


@dataclass(frozen=True)
class Plan:
    algorithm: Any
    """None takes the checkpoint's."""
    layers: Sequence[Mapping[str, Any] | None]
    stop: Mapping[str, Any] | None
    """None, when resuming, takes the run's own."""
    out: Path | None = None
    make_folder: bool = False
    """Without `out`, write to a new folder under runs/."""
    resume: bool = False
    """Go on from `out` if it holds a checkpoint."""
    trust: bool = False


class Run:
    """Entering it builds the trainer; `train` then runs to the end."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.folder: RunFolder | None = None
        self._saved: tuple[int, ...] | None = None
        """How far the run had come at its latest checkpoint."""
        self.last: Mapping[str, Any] | None = None
        self.earlier: Sequence[Mapping[str, Any]] = ()
        """The results from before it was resumed."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._open(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        if self.folder and isinstance(failure[1], Exception) and not self.has_learned:
            self.folder.discard()
        self._stack.__exit__(*failure)

    def _open(self, stack: ExitStack) -> None:
        plan, out, stop, checkpoint = self._plan, self._plan.out, self._plan.stop, None
        if out is not None:
            self.folder = stack.enter_context(RunFolder(run_root(out) if plan.resume else out))
            if plan.resume and (self.folder.has_checkpoint or plan.algorithm is None):
                checkpoint = open_checkpoint(out)
                stop = self.folder.saved_stop() if stop is None else stop
            else:
                self.folder.refuse_if_used()
        if checkpoint is None:
            algorithm = find_algorithm(plan.algorithm)
            settings = checked_settings(algorithm, stop, *plan.layers)
        else:
            algorithm = saved_algorithm(checkpoint, plan.algorithm)
            if algorithm.name != checkpoint.data["algorithm"]:
                raise ConfigError(
                    f"{out} holds a run of {checkpoint.data['algorithm']}, not {algorithm.name}."
                )
            settings = restored_settings(checkpoint, algorithm, *plan.layers, trust=plan.trust)
        self._is_resumed = checkpoint is not None
        self.stop = Stop(stop, settings, algorithm)
        chosen = chosen_keys(algorithm.settings, *plan.layers)
        trainer = open_trainer(algorithm, settings, checkpoint, chosen)
        self.trainer = stack.enter_context(trainer)
        if out is None and (plan.make_folder or settings.checkpoint_freq):
            self.folder = stack.enter_context(
                RunFolder(new_run_path(algorithm.name, settings.env), is_new=True)
            )
        if self.folder:
            if checkpoint is None:
                self._save(None)  # So that the run can be resumed from its first moment on.
            elif self.folder.path != out:
                # The latest checkpoint must be where the logs go on from, should the run die now.
                self._save(checkpoint.data.get("run", {}).get("score"))
            self._saved = self._progress()
            with self._writing(self.folder):
                self.folder.write_settings(algorithm.name, trainer.config, self.stop.limits)
                self._logs = Logs(self.folder.path, trainer.iteration, self.timestep)
            self.earlier = self._logs.earlier
            self.last = self.earlier[-1] if self.earlier else None

    @property
    def needs_trust(self) -> bool:
        return needs_trust(encode(self.trainer.config, {}))

    @property
    def is_saved(self) -> bool:
        return self._saved == self._progress()

    @property
    def timestep(self) -> int:
        return self.trainer._clock.timestep

    @property
    def has_learned(self) -> bool:
        return bool(self._is_resumed or self.last or self._progress()[-1])

    def _progress(self) -> tuple[int, ...]:
        return self.trainer.iteration, self.timestep, self.trainer._counts()["num_updates"]

    def _score(self) -> float | None:
        result = self.last or {}
        judged = result if result.get("episodes_in_window") else result.get("evaluation", {})
        score = judged.get("episode_reward_mean")
        if key := result.get("headline"):  # An episode's length shows progress, but ranks nothing.
            score = None if key == "episode_len_mean" else flatten(result).get(key)
        return float(score) if score is not None and math.isfinite(score) else None

    def _save(self, score: float | None) -> None:
        if self.folder and not self.is_saved:
            keep = self.trainer.settings.keep_checkpoints_num
            self.folder.save(*self.trainer._contents(), score, keep)
            self._saved = self._progress()

    def _writing(self, folder: RunFolder) -> AbstractContextManager[None]:
        what = f"Could not write to {folder.path}"
        return explained(RunError, what, "Earlier checkpoints are untouched.")

    def _write(self, result: Mapping[str, Any]) -> None:
        self.last = result
        if self.folder:
            with self._writing(self.folder):
                self._logs.write(result)

    def _write_unlogged(self) -> None:
        """An iteration whose evaluation or callback failed still counts, so it gets its row."""
        if (result := self.trainer._latest) and result is not self.last:
            try:
                self._write(result)
            except RunError as error:
                _log.error("%s", error)

    def train(self, on_result: Callable[[dict[str, Any]], None]) -> str | None:
        """Return the stop key that was reached. However it ends, the run is saved first."""
        with Interruption(self.trainer.interrupt).watching() as interruption:
            try:
                reached = self._loop(on_result, interruption)
            except BaseException:
                try:
                    with interruption.deferred():
                        self._write_unlogged()
                        self._save(None)  # The last result does not describe these weights.
                except RunError as error:
                    _log.error("%s", error)
                raise
            with interruption.deferred():
                self._save(self._score())
        if interruption.error:
            raise interruption.error
        return reached

    def _loop(self, on_result: Callable[..., None], interruption: Interruption) -> str | None:
        settings, saved_at = self.trainer.settings, time.monotonic()
        reached = self.last and self.stop.reached(self.last)
        while not reached and not interruption.error:
            result = self.trainer.train()
            if reached := self.stop.reached(result):
                last = [x for each in self.trainer._health.values() for x in each.last_warnings()]
                result["warnings"] = [*result.get("warnings", ()), *last]
            self._write(result)
            on_result(result)
            self.stop.check_keys(result)
            if not reached and is_save_due(settings, result["training_iteration"], saved_at):
                with interruption.deferred():
                    self._save(self._score())
                saved_at = time.monotonic()
        return reached or None


def run(
    algorithm: Any,
    config: Mapping[str, Any] | None = None,
    stop: Mapping[str, Any] | None = None,
    *,
    env: Any = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """Train until any key of `stop` is at or over its value, and return every iteration's result.

    With `out`, logs and checkpoints go to that run folder; `resume` continues one that is there.
    Without it nothing is written, unless `checkpoint_freq` asks: then to a new folder under runs/.
    """
    if out is None and (resume or not stop):
        needs = "resume needs `out`" if resume else "It would never end and never save: give `stop`"
        raise ConfigError(f"{needs}, as in stop={{'timesteps_total': 100_000}}, out='runs/a'.")
    layers = config, None if env is None else {"env": env}
    folder = None if out is None else Path(out).expanduser()
    results: list[dict[str, Any]] = []
    with Run(Plan(algorithm, layers, stop, folder, resume=resume, trust=trust)) as running:
        running.train(results.append)
    return results

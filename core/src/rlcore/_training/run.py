"""A whole run: train until a stop condition holds, logging and saving on the way."""

import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any, Self

from rlcore._base.errors import ConfigError, RunError, explained
from rlcore._base.secrecy import scrubbed
from rlcore._config.layers import chosen_keys
from rlcore._format.checkpoint import SEEDS
from rlcore._format.logs import ALWAYS
from rlcore._format.record import note_start
from rlcore._format.results import plain, sampled_results, with_nans
from rlcore._format.trust import needs_trust
from rlcore._format.values import encode
from rlcore._plugins import host
from rlcore._rollout.addons import each_addon
from rlcore._settings.variables import without_secrets
from rlcore._training.confirmation import Confirmation
from rlcore._training.evaluation import headline_score
from rlcore._training.plan import Plan, planned
from rlcore._training.run_folder import RunFolder, run_root
from rlcore._training.saving import Saver
from rlcore._training.saving_folder import SavingFolder
from rlcore._training.signals import Interruption
from rlcore._training.stop import Stop
from rlcore._training.trainer import open_trainer
from rlcore._views.display import display, is_watched
from rlcore._views.progress import Progress

_FEWEST_EPISODES = 10
"""A mean over fewer is too much a matter of luck to rank a checkpoint."""
_log = logging.getLogger("rlcore")


class Run:
    """Entering it builds the trainer; `train` then runs to the end."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.folder: SavingFolder | None = None
        self._saver: Saver | None = None
        self._confirmation: Confirmation | None = None
        """Only a run that saves hands a policy over."""
        self.last: Mapping[str, Any] | None = None
        self.earlier: Sequence[Mapping[str, Any]] = ()
        """Some of the results from before it was resumed, and the last of them."""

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
        plan, out, stop, earlier = self._plan, self._plan.out, self._plan.stop, self._plan.like
        if out is not None:
            folder = SavingFolder(run_root(out) if plan.resume else out, patience=plan.patience)
            self.folder = stack.enter_context(folder)
            if plan.resume and (folder.has_checkpoint or not (plan.algorithm or earlier)):
                earlier = out
            else:
                folder.refuse_if_used()
        algorithm, settings, checkpoint = planned(plan, earlier)
        if earlier and stop is None:
            stop = RunFolder(run_root(earlier)).saved_stop()
        checkpoint = checkpoint if earlier == out else None
        self._is_resumed = checkpoint is not None
        self.stop = Stop(stop, settings, algorithm)
        chosen = None if checkpoint else chosen_keys(algorithm.settings, *plan.layers)
        trainer = open_trainer(algorithm, settings, checkpoint, chosen)
        self.trainer = stack.enter_context(trainer)
        trainer._time_limit = self.stop.limits.get("time_total_s", math.inf)
        if out is None and (plan.make_folder or settings.checkpoint_freq):
            self.folder = stack.enter_context(SavingFolder.new(algorithm.name, settings.env))
        if self.folder:
            self._saver = saver = Saver(trainer, self.folder)
            self._confirmation = Confirmation(trainer, self.stop)
            with self._writing(self.folder):
                if checkpoint is None:
                    saver.save(None)  # So that the run can be resumed from its first moment on.
                else:
                    score = checkpoint.data.get("run", {}).get("score")
                    self.folder.go_on_from(checkpoint, lambda: saver.save(score))
                saver.saved = trainer._progress()
                self.folder.write_settings(algorithm.name, trainer.config, self.stop.limits)
                self._open_logs(self.folder.path)
            for tracker in self._logs:
                stack.callback(tracker.close, False)

    def _open_logs(self, folder: Path) -> None:
        tracking, whole = self.trainer._tracking, folder.resolve()
        is_a_seed = (whole.parent / SEEDS).exists()
        tracking.folder, tracking.name = whole, "/".join(whole.parts[-1 - is_a_seed :])
        context = tracking.context(None, self.trainer.iteration, self.timestep)
        self._logs = [host.resolve("tracker", name)(context) for name in ALWAYS]
        note_start(folder, self.timestep)
        self.earlier = with_nans(sampled_results(folder))
        self.last = self.earlier[-1] if self.earlier else None

    def progress(self) -> Progress:
        trainer, settings = self.trainer, self.trainer.settings
        env, count = next(iter(trainer.policies.values())).env, settings.num_workers
        where = {0: "one process", 1: "1 worker"}.get(count, f"{count} workers")
        on = f" on {env.name}" if env else ""
        title = (
            f"{trainer.algorithm.name}{on} ({settings.framework}, {where}, seed {settings.seed})"
        )
        return Progress(scrubbed(title), self.stop.limits, self.earlier)

    @property
    def needs_trust(self) -> bool:
        return needs_trust(encode(without_secrets(self.trainer.config), {}))

    @property
    def is_saved(self) -> bool:
        return bool(self._saver and self._saver.saved == self.trainer._progress())

    @property
    def timestep(self) -> int:
        return self.trainer._clock.timestep

    @property
    def has_learned(self) -> bool:
        return bool(self._is_resumed or self.last or self.trainer._progress()[-1])

    def score(self) -> float | None:
        result, score = self.last or {}, self._earned()
        for _, addon in each_addon(self.trainer.policies) if result else ():
            score = addon.score(result, score)
        return score

    def _earned(self) -> float | None:
        result = self.last or {}
        fewest = min(_FEWEST_EPISODES, self.trainer.settings.metrics_num_episodes_for_smoothing)
        if 0 < result.get("episodes_in_window", 0) < fewest:
            return None
        if self._confirmation and self._confirmation.fell_short:
            return None
        judged = result if result.get("episodes_in_window") else result.get("evaluation", {})
        return headline_score(result, judged)

    def _save(self, score: float | None) -> None:
        if self._saver:
            self._saver.save(score)

    def _writing(self, folder: RunFolder) -> AbstractContextManager[None]:
        what = f"Could not write to {folder.path}"
        return explained(RunError, what, "Earlier checkpoints are untouched.")

    def _write(self, result: Mapping[str, Any]) -> None:
        self.last = result
        if self.folder:
            with self._writing(self.folder):
                logged = [plain(result)]
                for tracker in self._logs:
                    tracker.log(logged)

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
                self._save(self.score())
        if interruption.error:
            raise interruption.error
        return reached

    def _loop(self, on_result: Callable[..., None], interruption: Interruption) -> str | None:
        stop = self._confirmation or self.stop
        reached = self.last and stop.reached(self.last)
        while not reached and not interruption.error:
            result = self.trainer.train()
            if reached := stop.reached(result):
                for _, addon in each_addon(self.trainer.policies):
                    addon.conclude(result)
            self._write(result)
            on_result(result)
            self.stop.check_keys(result)
            if self._saver and not reached and not interruption.error:
                with interruption.deferred():
                    self._saver.after_iteration(self.score())
        return reached or None


def run(
    algorithm: Any,
    config: Mapping[str, Any] | None = None,
    stop: Mapping[str, Any] | Callable[[dict[str, Any]], bool] | None = None,
    *,
    env: Any = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    trust: bool = False,
    progress: bool | None = None,
) -> list[dict[str, Any]]:
    """Train until any key of `stop` is at or over its value, and return every iteration's result.

    `stop` may instead be a function of the result. `progress` shows the run as it goes; by default
    it does so in a terminal or a notebook.

    With `out`, logs and checkpoints go to that run folder; `resume` continues one that is there.
    Without it nothing is written, unless `checkpoint_freq` asks: then to a new folder under runs/.
    """
    if out is None and (resume or not stop):
        needs = "resume needs `out`" if resume else "It would never end and never save: give `stop`"
        raise ConfigError(f"{needs}, as in stop={{'timesteps_total': 100_000}}, out='runs/a'.")
    layers = config, None if env is None else {"env": env}
    folder = None if out is None else Path(out).expanduser()
    results: list[dict[str, Any]] = []
    shows = is_watched() if progress is None else progress
    with (
        Run(Plan(algorithm, layers, stop, folder, resume=resume, trust=trust)) as running,
        display(running.progress()) if shows else nullcontext(id) as show,
    ):

        def take(result: dict[str, Any]) -> None:
            results.append(result)
            show(result)

        running.train(take)
    return results

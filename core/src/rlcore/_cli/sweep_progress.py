"""What `rlcore train` shows of a sweep, and how it ends."""

import logging
import math
import shlex
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from ray.tune import Callback
from ray.tune.experiment import Trial

from rlcore._base.errors import CheckpointError, ConfigError, RunError, Terminated
from rlcore._base.process import handling, variable
from rlcore._cli.next_steps import evaluate_command, plot_command, say_next
from rlcore._cli.options import Emit
from rlcore._extras.ranking import comparable_curves, direction
from rlcore._format.checkpoint import open_checkpoint
from rlcore._format.results import to_json
from rlcore._format.trust import needs_trust
from rlcore._views.progress import headline, label_of, number, paced, summary
from rlcore.tune._driver import failure_of, failure_report
from rlcore.tune._folders import own_result

_QUIET = {"TUNE_PRINT_ALL_TRIAL_ERRORS": "0", "RAY_AIR_NEW_OUTPUT": "0"}
_LOUD_LOGGERS = ("ray.tune.tune", "ray.tune.analysis.experiment_analysis")


class SweepProgress(Callback):
    """While it is entered, Tune is quiet and SIGTERM acts as Ctrl-C."""

    def __init__(self, title: str, folder: Path, keys: list[str], emit: Emit) -> None:
        self._title, self._folder, self._keys, self._emit = title, folder, keys, emit
        self._print_if_due = paced(self._print)
        self._terminated = self._unfinished = False

    def __enter__(self) -> Self:
        print(self._title, flush=True)
        self._undo = undo = ExitStack()
        for name, value in _QUIET.items():
            undo.enter_context(variable(name, value))
        for logger in map(logging.getLogger, _LOUD_LOGGERS):
            undo.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        undo.enter_context(handling([signal.SIGTERM], self._terminate))
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _terminate(self, *_: object) -> None:
        self._terminated = True
        signal.raise_signal(signal.SIGINT)

    def _values(self, trial: Trial) -> dict[str, Any]:
        return {key: trial.config[key] for key in self._keys}

    def _label(self, trial: Trial) -> str:
        values = self._values(trial).items()
        pairs = (f"{key}={x if isinstance(x, str) else to_json(x)}" for key, x in values)
        return " ".join(pairs) or "the trial"

    def _path(self, trial: Trial) -> Path:
        return self._folder / str(trial.relative_logdir)

    def _print(self, trial: Trial, text: str) -> None:
        print(f"{self._label(trial)}  |  {text}", flush=True)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **_: Any
    ) -> None:
        if self._emit:
            about = {"trial": self._path(trial), "params": self._values(trial)}
            self._emit(about | own_result(result))
        else:
            self._print_if_due(trial, summary(result), key=trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._print(trial, "failed")

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        # After Ctrl-C Tune marks every trial as finished, and returns as usual.
        self._unfinished = not all(trial.is_finished() for trial in trials)

    def conclude(self, trials: list[Trial]) -> None:
        """Rank the trials and say what to do next. Raise what the exit status should tell."""
        started = {self._path(x): x for x in trials if "timers" in x.last_result}
        best = self._print_ranked(started) if started else None
        if self._unfinished:
            folder = shlex.quote(str(self._folder))
            print(f"Interrupted. To go on, run the same command with --out {folder} --resume")
            raise Terminated() if self._terminated else KeyboardInterrupt()
        if started:
            self._say_what_next(best)
        if report := failure_report(trials):
            mistake = all(isinstance(failure_of(trial), ConfigError) for trial in trials)
            raise (ConfigError if mistake else RunError)(report)

    def _print_ranked(self, trials: dict[Path, Trial]) -> Path | None:
        """Give the best, unless nothing ranks them: then they stay in their order."""
        figures = {path: headline(trial.last_result) for path, trial in trials.items()}
        try:
            metric, curves = comparable_curves(list(trials), None)
        except ConfigError as error:
            print(f"The trials are not ranked. As `rlcore compare` would say: {error}")
            order, best = list(trials), None
        else:
            sign, name = direction(metric) or 1, label_of(metric)
            scores = {curve.folder: curve.points[-1, -1] for curve in curves}
            figures = {path: (name, scores.get(path, math.nan)) for path in trials}
            order = sorted(scores, key=lambda path: -sign * scores[path])
            order, best = [*order, *(path for path in trials if path not in scores)], order[0]
        width = max(len(self._label(trial)) for trial in trials.values())
        for path in order:
            (label, value), steps = figures[path], trials[path].last_result["timesteps_total"]
            about = f"{label} {number(value):>7}  steps {steps:,}  {path}"
            print(f"{self._label(trials[path]):<{width}}  {about}")
        return best

    def _say_what_next(self, best: Path | None) -> None:
        commands = [plot_command(self._folder)]
        with suppress(CheckpointError):
            if best:
                trust = needs_trust(open_checkpoint(best).data["config"])
                commands.insert(0, evaluate_command(best, trust))
        say_next(commands)

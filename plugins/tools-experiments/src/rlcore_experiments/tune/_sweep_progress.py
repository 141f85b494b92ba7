"""What `rlcore train` shows of a sweep, and how it ends."""

import logging
import math
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

from ray.tune import Callback
from ray.tune.experiment import Trial

from rlcore import CheckpointError, ConfigError, RunError
from rlcore.tools import RunFolder, handling, summary, to_json
from rlcore_experiments.printing import Pace, number, say_next, typed
from rlcore_experiments.results.logged_runs import METRICS
from rlcore_experiments.results.ranking import comparable_curves, direction
from rlcore_experiments.tune._driver import failure_of, failure_report
from rlcore_experiments.tune._folders import own_result

_QUIET = {"TUNE_PRINT_ALL_TRIAL_ERRORS": "0", "RAY_AIR_NEW_OUTPUT": "0"}
_LOUD_LOGGERS = ("ray.tune.tune", "ray.tune.analysis.experiment_analysis")


class SweepProgress(Callback):
    """While it is entered, Tune is quiet and SIGTERM acts as Ctrl-C."""

    def __init__(
        self, title: str, folder: Path, keys: list[str], emit: Callable[[Any], None] | None
    ) -> None:
        self._title, self._folder, self._keys, self._emit = title, folder, keys, emit
        self._pace = Pace()
        self._terminated = self._unfinished = False

    def __enter__(self) -> Self:
        print(self._title, flush=True)
        self._undo = undo = ExitStack()
        undo.enter_context(patch.dict(os.environ, _QUIET))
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
        elif self._pace.is_due(trial.trial_id):
            self._print(trial, summary(result))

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
            folder = typed(self._folder)
            print(f"Interrupted. To go on, run the same command with --out {folder} --resume")
            raise SystemExit(128 + signal.SIGTERM) if self._terminated else KeyboardInterrupt()
        if started:
            self._say_what_next(best)
        if report := failure_report(trials):
            mistake = all(isinstance(failure_of(trial), ConfigError) for trial in trials)
            raise (ConfigError if mistake else RunError)(report)

    def _print_ranked(self, trials: dict[Path, Trial]) -> Path | None:
        """Give the best, unless nothing ranks them: then they stay in their order."""
        try:
            metric, curves = comparable_curves(list(trials), None)
        except ConfigError as error:
            print(f"The trials are not ranked. As `rlcore compare` would say: {error}")
            figures, best = {path: summary(x.last_result) for path, x in trials.items()}, None
        else:
            sign, name = direction(metric) or 1, METRICS.get(metric, metric)
            scores = {curve.folder: curve.points[-1, -1] for curve in curves}
            order = sorted(scores, key=lambda path: -sign * scores[path])
            figures, best = {}, order[0]
            for path in (*order, *(path for path in trials if path not in scores)):
                score, steps = (
                    scores.get(path, math.nan),
                    trials[path].last_result["timesteps_total"],
                )
                figures[path] = f"{name} {number(score):>7}  steps {steps:,}"
        width = max(len(self._label(trial)) for trial in trials.values())
        for path, about in figures.items():
            print(f"{self._label(trials[path]):<{width}}  {about}  {path}")
        return best

    def _say_what_next(self, best: Path | None) -> None:
        commands = []
        with suppress(CheckpointError):
            if best:
                trust = RunFolder(best).checkpoint().needs_trust
                commands.append(f"evaluate {typed(best, trust)} --episodes 20")
        say_next(commands, self._folder)

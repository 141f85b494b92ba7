"""When a run saves: as its settings ask, and besides early on and whenever it improves."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from rlcore._training.run_folder import is_save_due
from rlcore._training.saved_state import Contents
from rlcore._training.saving_folder import SavingFolder
from rlcore._training.trainer import Trainer

_SHARE = 0.02
"""Of a run's time, for copying improved weights. Writing extra checkpoints gets as much again."""
_AT_RISK = 0.25
"""An extra checkpoint is due once this share of the time since the start is unsaved."""


class _Allowance:
    def __init__(self, advance_s: float) -> None:
        self._began, self._spent = monotonic(), -advance_s

    @property
    def is_left(self) -> bool:
        return self._spent <= _SHARE * (monotonic() - self._began)

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = monotonic()
        yield
        self._spent += monotonic() - began


class Saver:
    """A best policy that there is no time to write waits in memory for the next save."""

    def __init__(self, trainer: Trainer, folder: SavingFolder) -> None:
        self._trainer, self._folder = trainer, folder
        self.saved: tuple[int, ...] | None = None
        """How far the run had come at its latest checkpoint."""
        self._best = folder.best_score()
        self._waiting: Contents | None = None
        self._began = self._saved_at = self._due_at = monotonic()
        self._copying, self._writing = _Allowance(0.5), _Allowance(0)

    def after_iteration(self, score: float | None) -> None:
        settings, now = self._trainer.settings, monotonic()
        is_better = score is not None and score > self._best
        is_at_risk = now - self._saved_at >= _AT_RISK * (now - self._began)
        is_wanted = is_better or self._waiting or (is_at_risk and settings.checkpoint_interval_s)
        if is_save_due(settings, self._trainer.iteration, self._due_at):
            self.save(score)
            self._due_at = monotonic()
        elif is_wanted and self._writing.is_left:
            with self._writing.spending():
                self.save(score, is_extra=True)
        elif is_better and score is not None and self._copying.is_left:
            with self._copying.spending():
                self._waiting, self._best = self._trainer._contents(), score

    def save(self, score: float | None, *, is_extra: bool = False) -> None:
        waiting, self._waiting, trainer = self._waiting, None, self._trainer
        rank = -math.inf if score is None else score
        if waiting and rank < self._best:
            self._write(waiting, self._best, is_extra=True)
        if self.saved != trainer._progress():
            self._write(trainer._contents(), score, is_extra)
            self.saved, self._saved_at = trainer._progress(), monotonic()
            self._best = max(self._best, rank)

    def _write(self, contents: Contents, score: float | None, is_extra: bool) -> None:
        trainer, folder = self._trainer, self._folder
        path = folder.save(*contents, score, trainer.settings.keep_checkpoints_num, is_extra)
        # A checkpoint that became a run folder would take that whole folder to a tracker.
        trainer._tracking.best = None if folder.best == folder.path else folder.best
        trainer._finish_save(path, folder.path)

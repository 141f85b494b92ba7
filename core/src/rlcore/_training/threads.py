"""How many compute threads the learner uses.

Threads that share out one product wait for the slowest of them. One that has to take turns on its
core with another program so holds back all, and fewer threads are several times faster.
"""

import time
from contextlib import AbstractContextManager
from typing import Any

from rlcore._base.machine import allowed_cores, numpy_threads, others_seconds, usable_cores
from rlcore._settings.base import Settings
from rlcore.interfaces.backend import Backend

_WORTH_SHARING = 2.5e7
"""Multiplications in a layer below which a second thread costs more than it saves."""
_FIRST_LOOK_S, _LOOK_EVERY_S = 0.2, 0.5


class LearnerThreads:
    """One thread for each core that neither the workers nor other programs use, if it pays."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._most = self.count = settings.num_learner_threads or 1
        self._looked = 0.0, 0.0

    def choose(self, needs_framework: bool) -> int:
        """The count at the start, which some frameworks keep for good."""
        settings, model = self._settings, self._settings.model
        widest = max([*model.fcnet_hiddens, 2 * model.lstm_cell_size * model.has_memory])
        pays = needs_framework or widest**2 * settings.train_batch_size >= _WORTH_SHARING
        most = usable_cores() - settings.num_workers
        if pays and most > self._most and not settings.num_learner_threads:
            self._most, self._looked = most, (time.monotonic(), others_seconds())
            time.sleep(_FIRST_LOOK_S)
            self.count = self._free()
        return self.count

    def _free(self) -> int:
        (then, before), self._looked = self._looked, (time.monotonic(), others_seconds())
        taken = (self._looked[1] - before) / (self._looked[0] - then)
        return max(min(self._most, round(allowed_cores() - taken)), 1)

    def limit_numpy(self, backend: Backend) -> AbstractContextManager[Any]:
        """Beside a framework NumPy gets one: two pools that spin slow each other down."""
        return numpy_threads(self.count if backend.name == "numpy" else 1)

    def follow(self, backend: Backend) -> None:
        """Give up the cores that have become busy, and take back those that are free again."""
        is_ours = self._most > 1 and not self._settings.num_learner_threads
        is_due = time.monotonic() - self._looked[0] >= _LOOK_EVERY_S
        if is_ours and is_due and (free := self._free()) != self.count:
            if backend.name == "numpy":
                numpy_threads(free)  # `limit_numpy` puts back the program's own count.
            elif backend.changes_threads:
                backend.set_threads(free)
            self.count = free

"""What `rlcore train --seeds` shows as its runs go."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlcore import Error
from rlcore.tools import Progress, summary
from rlcore_experiments.printing import Pace

_REFRESH_S = 0.2


class SeedsProgress(ExitStack):
    def __init__(self, title: str, seeds: Sequence[int], emit: Callable[[Any], None] | None):
        super().__init__()
        self._title, self._emit = title, emit
        self._runs: dict[str, Progress | str] = {f"seed {seed}": "waiting" for seed in seeds}
        """A text stands for a run that has nothing to show."""
        self._pace = Pace()
        self._live: Live | None = None
        self.failures: dict[int, Error] = {}

    def __enter__(self) -> Self:
        if sys.stdout.isatty() and not self._emit:
            self._live, self._pace = self.enter_context(Live(auto_refresh=False)), Pace(_REFRESH_S)
            self._draw()
            self.callback(self._draw)
        else:
            print(self._title, flush=True)
        return self

    def take(self, seed: int, kind: str, told: Any) -> None:
        run = self._runs[label := f"seed {seed}"]
        if kind == "started":
            self._runs[label] = told
        elif kind == "result" and isinstance(run, Progress):
            run.add(told)
        elif told:
            self._runs[label], self.failures[seed] = "failed", told
        if self._live:
            if self._pace.is_due(self._title):
                self._draw()
        elif self._emit and kind == "result":
            self._emit({"seed": seed} | told)
        elif kind == "ended" or (kind == "result" and self._pace.is_due(label)):
            print(f"{label}  |  {_text(self._runs[label])}", flush=True)

    def _draw(self) -> None:
        table = Table.grid(padding=(0, 2))
        for label, run in self._runs.items():
            bar = "" if isinstance(run, str) else _bar(run)
            table.add_row(Text(label), bar, Text(_text(run) or "starting"))
        assert self._live is not None
        self._live.update(Group(Text(self._title, style="bold"), table), refresh=True)


def _text(run: Progress | str) -> str:
    return run if isinstance(run, str) else summary(run.result) if run.result else ""


def _bar(run: Progress) -> ProgressBar:
    return ProgressBar(1, max(map(run.done, run.limits), default=0), width=12)

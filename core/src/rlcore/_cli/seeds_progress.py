"""What `rlcore train --seeds` shows as its runs go."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

from rlcore._base.errors import Error
from rlcore._cli.options import Emit
from rlcore._format.results import with_nans
from rlcore._views.live import View, rows
from rlcore._views.progress import paced, summary
from rlcore._views.screen import screen


class SeedsProgress(ExitStack):
    def __init__(self, title: str, seeds: Sequence[int], emit: Emit):
        super().__init__()
        self._title, self._emit = title, emit
        self._views: dict[str, View | str] = {f"seed {seed}": "waiting" for seed in seeds}
        self._print_if_due = paced(self._print)
        self._changed: Callable[[], object] | None = None
        self.failures: dict[int, Error] = {}
        self.needs_trust = False

    def __enter__(self) -> Self:
        if sys.stdout.isatty() and not self._emit:
            self._changed = self.enter_context(screen(lambda *_: rows(self._title, self._views)))
        else:
            print(self._title, flush=True)
        return self

    def take(self, seed: int, kind: str, told: Any, needs_trust: bool = False) -> None:
        view = self._views[label := f"seed {seed}"]
        if kind == "started":
            self._views[label], self.needs_trust = View(told), needs_trust
        elif kind == "result" and isinstance(view, View):
            view.add(with_nans(told))
        elif told:
            self._views[label], self.failures[seed] = "failed", told
        if self._changed:
            self._changed()
        elif self._emit and kind == "result":
            self._emit({"seed": seed} | told)
        elif kind == "result":
            self._print_if_due(label, key=label)
        elif kind == "ended":
            self._print(label)

    def _print(self, label: str) -> None:
        view = self._views[label]
        text = view if isinstance(view, str) else summary(view.result) if view.result else ""
        print(f"{label}  |  {text}", flush=True)

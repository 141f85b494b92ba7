"""The terminal's view of a run: bars toward the stop, the return curve, and where time goes."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlcore._cli.progress import Result, Show, headline, number, summary, time_shares, title
from rlcore._format.logs import flatten
from rlcore._training.run import Run

_BLOCKS = " ▁▂▃▄▅▆▇█"
_HEIGHT = 6
_REFRESH_S = 0.2


def _curve(values: list[float], width: int, blocks: str) -> list[Text]:
    """The whole run, averaged down to `width` columns."""
    if not values:
        return [Text("Waiting for the first episode to end.", style="dim")]
    means = np.array([part.mean() for part in np.array_split(values, min(width, len(values)))])
    low, high = min(values), max(values)
    heights = 1 + np.rint((means - low) / ((high - low) or 1) * (8 * _HEIGHT - 1)).astype(int)
    labels = {_HEIGHT - 1: number(high), 0: number(low)}
    return [
        Text.assemble(
            (f"{labels.get(row, ''):>9} ", "dim"),
            ("".join(blocks[i] for i in np.clip(heights - 8 * row, 0, 8)), "cyan"),
        )
        for row in reversed(range(_HEIGHT))
    ]


class _View:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._values: list[float] = []
        self._latest: dict[str, float] = {}
        self._lowest: dict[str, float] = {}
        self.result: Result | None = None
        for result in run.earlier:
            self.add(result)

    def add(self, result: Result) -> None:
        self.result = result
        if not math.isnan(value := headline(result)[1]):
            self._values.append(value)
        flat = flatten(result)
        for key in self._run.stop.limits:
            if flat.get(key) is not None and not math.isnan(flat[key]):
                self._latest[key] = flat[key]
                self._lowest[key] = min(self._lowest.get(key, 0.0), flat[key])

    def render(self, width: int, ascii_only: bool) -> RenderableType:
        heading = Text(title(self._run), style="bold")
        if self.result is None:
            return heading
        bars = Table.grid(padding=(0, 2))
        for key, limit in self._run.stop.limits.items():
            value, start = self._latest.get(key, math.nan), self._lowest.get(key, 0.0)
            done = 0.0 if math.isnan(value) else (value - start) / max(limit - start, 1e-9)
            bar = ProgressBar(1, done, width=max(min(width - 50, 40), 10))
            shown = f"{value:,}" if isinstance(value, int) else number(value)
            bars.add_row(key, bar, f"{shown} / {limit:,.10g}")
        blocks = "    ...##" if ascii_only else _BLOCKS
        curve = _curve(self._values, max(min(width - 12, 80), 10), blocks)
        shares = Text(f"time: {time_shares(self.result)}", style="dim")
        return Group(heading, bars, *curve, Text(summary(self.result)), shares)


@contextmanager
def live(run: Run) -> Iterator[Show]:
    view, drawn_at = _View(run), -math.inf
    with Live(auto_refresh=False) as screen:

        def draw() -> None:
            nonlocal drawn_at
            console = screen.console
            screen.update(view.render(console.width, console.options.ascii_only), refresh=True)
            drawn_at = time.monotonic()

        def show(result: Result) -> None:
            view.add(result)
            if time.monotonic() - drawn_at >= _REFRESH_S:
                draw()

        draw()
        try:
            yield show
        finally:
            draw()

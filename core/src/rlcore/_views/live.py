"""The live views: of one run with its curve, and of several with a row each."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlcore._base.nests import get_nested
from rlcore._views.progress import (
    Followed,
    Result,
    Show,
    headline,
    number,
    summary,
    time_shares,
)
from rlcore._views.screen import screen

_BLOCKS = " ▁▂▃▄▅▆▇█"
_HEIGHT, _MOST_POINTS = 6, 1000


def _curve(points: list[tuple[int, float]], width: int, blocks: str) -> list[Text]:
    """The whole run by iteration, averaged down to `width` columns."""
    if not points:
        return [Text("Waiting for the first episode to end.", style="dim")]
    at, known = np.array(points).T
    values = np.interp(np.linspace(at[0], at[-1], len(at)), at, known)
    means = np.array([part.mean() for part in np.array_split(values, min(width, len(values)))])
    low, high = known.min(), known.max()
    heights = 1 + np.rint((means - low) / ((high - low) or 1) * (8 * _HEIGHT - 1)).astype(int)
    labels = {_HEIGHT - 1: number(high), 0: number(low)}
    return [
        Text.assemble(
            (f"{labels.get(row, ''):>9} ", "dim"),
            ("".join(blocks[i] for i in np.clip(heights - 8 * row, 0, 8)), "cyan"),
        )
        for row in reversed(range(_HEIGHT))
    ]


class View:
    def __init__(self, run: Followed) -> None:
        self._run = run
        self._points: list[tuple[int, float]] = []
        self._latest: dict[str, float] = {}
        self._lowest: dict[str, float] = {}
        self.result: Result | None = None
        for result in run.earlier:
            self.add(result)

    def add(self, result: Result) -> None:
        self.result = result
        if math.isfinite(value := headline(result)[1]):
            self._points.append((result["training_iteration"], value))
        if len(self._points) > _MOST_POINTS:  # Keep the first in each stretch of iterations.
            stretch = 2 * self._points[-1][0] // _MOST_POINTS
            self._points = sorted({x[0] // stretch: x for x in self._points[::-1]}.values())
        for key in self._run.limits:
            if (found := get_nested(result, key)) is not None and not math.isnan(found):
                self._latest[key] = found
                self._lowest[key] = min(self._lowest.get(key, 0.0), found)

    def _done(self, key: str) -> float:
        start = self._lowest.get(key, 0.0)
        return (self._latest.get(key, start) - start) / max(self._run.limits[key] - start, 1e-9)

    def row(self) -> tuple[RenderableType, RenderableType]:
        bar = ProgressBar(1, max(map(self._done, self._run.limits), default=0), width=12)
        return bar, Text(summary(self.result) if self.result else "starting")

    def render(self, width: int, ascii_only: bool) -> RenderableType:
        heading = Text(self._run.title, style="bold")
        if self.result is None:
            return heading
        bars = Table.grid(padding=(0, 2))
        for key, limit in self._run.limits.items():
            value = self._latest.get(key, math.nan)
            bar = ProgressBar(1, self._done(key), width=max(min(width - 50, 40), 10))
            shown = f"{value:,}" if isinstance(value, int) else number(value)
            bars.add_row(Text(key), bar, f"{shown} / {limit:,.10g}")
        blocks = "    ...##" if ascii_only else _BLOCKS
        curve = _curve(self._points, max(min(width - 12, 80), 10), blocks)
        shares = Text(f"time: {time_shares(self.result)}", style="dim")
        return Group(heading, bars, *curve, Text(summary(self.result)), shares)


@contextmanager
def live(run: Followed) -> Iterator[Show]:
    view = View(run)
    with screen(view.render) as changed:

        def show(result: Result) -> None:
            view.add(result)
            changed()

        yield show


def rows(title: str, views: Mapping[str, View | str]) -> RenderableType:
    """A text stands for a run that has nothing to show."""
    table = Table.grid(padding=(0, 2))
    for label, view in views.items():
        table.add_row(Text(label), *(("", Text(view)) if isinstance(view, str) else view.row()))
    return Group(Text(title, style="bold"), table)

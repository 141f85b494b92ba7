"""The live view of a run, with its curve."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlcore._views.progress import (
    Progress,
    Result,
    Show,
    number,
    summary,
    time_shares,
)
from rlcore._views.screen import screen

_BLOCKS = " ▁▂▃▄▅▆▇█"
_HEIGHT = 6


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


def render(run: Progress, width: int, ascii_only: bool) -> RenderableType:
    heading = Text(run.title, style="bold")
    if run.result is None:
        return heading
    bars = Table.grid(padding=(0, 2))
    for key, limit in run.limits.items():
        value = run.latest.get(key, math.nan)
        bar = ProgressBar(1, run.done(key), width=max(min(width - 50, 40), 10))
        shown = f"{value:,}" if isinstance(value, int) else number(value)
        bars.add_row(Text(key), bar, f"{shown} / {limit:,.10g}")
    blocks = "    ...##" if ascii_only else _BLOCKS
    curve = _curve(run.points, max(min(width - 12, 80), 10), blocks)
    shares = Text(f"time: {time_shares(run.result)}", style="dim")
    return Group(heading, bars, *curve, Text(summary(run.result)), shares)


@contextmanager
def live(run: Progress) -> Iterator[Show]:
    with screen(partial(render, run)) as changed:

        def show(result: Result) -> None:
            run.add(result)
            changed()

        yield show

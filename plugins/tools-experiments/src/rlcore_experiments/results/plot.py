"""`rlcore plot`: learning curves against steps and against time."""

import textwrap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import typer

from rlcore import ConfigError
from rlcore.api import Array
from rlcore.tools import explained, output_file
from rlcore_experiments.results.logged_runs import (
    AXES,
    METRICS,
    Curve,
    last_results,
    read_curves,
    run_folders,
)

Item = TypeVar("Item")
_Row = tuple[str, list[Curve], set[float]]
"""A metric, its curves, and the levels to mark."""
_GRID = 400


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _label(seeds: Sequence[Curve], groups: Sequence[Sequence[Curve]]) -> str:
    """The algorithm, and the settings that tell these runs from its others."""
    mine = seeds[0].settings
    rivals = [group[0].settings for group in groups if group[0].settings["run"] == mine["run"]]
    keys = [key for key in mine if any(rival.get(key) != mine[key] for rival in rivals)]
    words = " ".join(f"{key}={mine[key]}" for key in keys)
    if len(words) > 60:
        words = seeds[0].folder.resolve().name
    label = f"{mine['run']} {words}".strip()
    return f"{label} ({len(seeds)} runs)" if len(seeds) > 1 else label


def _draw(axes: Any, curves: Sequence[tuple[Array, Array]], colour: Any, label: str) -> None:
    """Several runs give a mean and a range, but only as far as all of them go.

    Past that point the mean would be that of the runs which were slowest to reach their stop.
    """
    low, high = max(x.min() for x, _ in curves), min(x.max() for x, _ in curves)
    banded = len(curves) > 1 and low < high
    style = {"linewidth": 0.6, "alpha": 0.6} if banded else {}
    for x, y in curves:
        (line,) = axes.plot(x, y, color=colour, marker="o" if len(x) == 1 else "", **style)
    if banded:
        grid = np.linspace(low, high, _GRID)
        ys = np.stack([np.interp(grid, x, y) for x, y in curves])
        axes.fill_between(grid, ys.min(0), ys.max(0), color=colour, alpha=0.2, linewidth=0)
        (line,) = axes.plot(grid, ys.mean(0), color=colour, linewidth=2)
    line.set_label(label)


def _budget_rows(task: Sequence[Curve]) -> Iterator[_Row]:
    """For each cost that these runs limit: its mean with the limits, and its multiplier."""
    folders, entries = [run.folder for run in task], dict[str, dict[Path, Any]]()
    for folder in folders:
        for result in last_results([folder]):
            for key, entry in result.get("budget", {}).items():
                if entry["mean"] is not None:
                    entries.setdefault(key, {})[folder] = entry
    for key, by_run in entries.items():
        limits = {entry["limit"] for entry in by_run.values()}
        yield *read_curves(list(by_run), f"budget/{key}/mean", []), limits
        priced = next(iter(by_run.values()))["multiplier"]
        for end in [f"/{policy}" for policy in priced] if isinstance(priced, dict) else [""]:
            yield *read_curves(list(by_run), f"budget/{key}/multiplier{end}", []), set()


def learning_curves(folders: Iterable[Path], metric: str | None = None) -> Any:
    """A matplotlib figure, with a row for each environment, and by default for its budgets."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    found, is_default = run_folders(folders), metric is None
    headlines = filter(None, (result.get("headline") for result in last_results(found)))
    metric, runs = read_curves(found, metric, [*headlines, *METRICS])
    shown: list[_Row] = []
    for task in _grouped(runs, lambda run: run.settings.get("env")):
        shown += [(metric, task, set()), *(_budget_rows(task) if is_default else ())]
    figure = Figure(figsize=(10, 3.4 * len(shown)), layout="constrained")
    rows = figure.subplots(len(shown), len(AXES), sharey="row", squeeze=False)
    for row, (name, task, limits) in zip(rows, shown, strict=True):
        groups = _grouped(task, lambda run: frozenset(run.settings.items()))
        many = len(groups) > 10
        palette = colormaps["turbo"].resampled(len(groups)) if many else colormaps["tab10"]
        for index, seeds in enumerate(groups):
            points, label = [run.points for run in seeds], _label(seeds, groups)
            for column, axes in enumerate(row):
                _draw(axes, [(each[column], each[-1]) for each in points], palette(index), label)
        for axes, unit in zip(row, AXES.values(), strict=True):
            axes.set_xlabel(unit)
            axes.set_xlim(left=0)
            axes.grid(alpha=0.3)
            for limit in limits:
                axes.axhline(limit, color="black", linestyle="--", linewidth=1)
        row[0].xaxis.set_major_formatter(EngFormatter(sep=""))
        row[0].set_ylabel(textwrap.fill(METRICS.get(name, name), 40), parse_math=False)
        env = task[0].settings.get("env", "null")
        row[0].set_title("" if env == "null" else env, loc="left", parse_math=False)
        _legend(row[-1], len(groups))
    return figure


def _legend(axes: Any, entries: int) -> None:
    """A long one stands beside the curves, and the picture grows to hold it."""
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": -(-entries // 14)}
    legend = axes.legend(fontsize="small", **(beside if entries > 4 else {}))
    legend.set_in_layout(False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def plot(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Run folders, or folders of runs.")
    ],
    out: Annotated[Path, typer.Option(help="The picture: .png, .svg or .pdf.")] = Path("plot.png"),
    metric: Annotated[
        str | None, typer.Option(help="A result's key, such as vf_loss; else the return.")
    ] = None,
) -> None:
    """Draw the return against steps and time.

    Runs that differ only in seed form one band.

    \b
    Example:
      rlcore plot runs/first runs/second --out curves.png
    """
    with output_file(out.expanduser(), ".png", ".svg", ".pdf") as file:
        figure = learning_curves(folders, metric)
        legends = filter(None, (axes.get_legend() for axes in figure.axes))
        extra = [*figure.get_default_bbox_extra_artists(), *legends]
        with explained(ConfigError, f"Cannot write {out}"):
            figure.savefig(file, dpi=100, bbox_inches="tight", bbox_extra_artists=extra)
    print(f"The plot is in {out}")

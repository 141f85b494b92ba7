"""`rlcore plot`: learning curves against steps and against time."""

import json
import math
import sys
import textwrap
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import typer

from rlcore._checkpoints.files import MANIFEST
from rlcore._errors import ConfigError, suggest
from rlcore._leaves.output_file import output_file
from rlcore._settings.files import read_mapping
from rlcore._training.logs import RESULTS, read_results
from rlcore._training.results import flatten
from rlcore._training.run_folder import SETTINGS, run_root
from rlcore._types import Array

Item = TypeVar("Item")
_AXES = {"timesteps_total": "steps", "time_total_s": "seconds"}
_METRICS = {
    "episode_reward_mean": "mean return",
    "evaluation/episode_reward_mean": "mean return in evaluation",
    "mean_loss": "mean loss",
}
"""Without --metric, the first of these that a run has measured."""
_GRID = 400


@dataclass(frozen=True)
class _Run:
    folder: Path
    settings: dict[str, str]
    """Dotted keys and their values as text, with `run` and without `seed`."""
    results: list[dict[str, Any]]
    """Flattened."""

    def points(self, metric: str) -> Array:
        """[3, N]: steps, seconds and the metric, where all three are known."""
        rows = ([result.get(key) for key in (*_AXES, metric)] for result in self.results)
        known = [row for row in rows if all(map(_is_number, row))]
        return np.array(known, np.float64).reshape(-1, 3).T


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _run_folders(given: Path) -> list[Path]:
    if given.is_file() and given.name in (RESULTS, "progress.csv"):
        given = given.parent
    if not given.is_dir():
        raise ConfigError(f"{given} is not a folder. Give the --out of `rlcore train`.")
    folder = run_root(given) if (given / MANIFEST).exists() else given
    found = [folder] if (folder / RESULTS).exists() else []
    found = found or sorted(file.parent for file in folder.rglob(RESULTS))
    if not found:
        raise ConfigError(
            f"There is no {RESULTS} in {given} or below it. Give a run folder in which an "
            "iteration has ended, or a folder of such runs."
        )
    return found


def _read(folder: Path) -> _Run:
    settings = {"run": folder.resolve().name}
    if (folder / SETTINGS).exists():
        saved = read_mapping(folder / SETTINGS)
        config = saved.get("config")
        named = {"run": saved.get("run")} | flatten(config if isinstance(config, dict) else {})
        settings = {
            key.replace("/", "."): value if isinstance(value, str) else json.dumps(value)
            for key, value in named.items()
            if key != "seed"
        }
    try:
        return _Run(folder, settings, [flatten(result) for result in read_results(folder)])
    except OSError as error:
        raise ConfigError(f"Cannot read {folder / RESULTS}: {error.strerror}.") from None


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _choose_metric(runs: Sequence[_Run], asked: str | None) -> str:
    """The metric that the most runs have."""
    choices = [asked, asked.replace(".", "/")] if asked else list(_METRICS)
    counts = {key: sum(bool(run.points(key).size) for run in runs) for key in choices}
    if not any(counts.values()):
        known = {k for run in runs for row in run.results for k, x in row.items() if _is_number(x)}
        hint = suggest(choices[-1], known) if asked else " No episode has ended yet."
        raise ConfigError(
            f"No result has a value for {choices[0]}.{hint} --metric takes any number in {RESULTS}."
        )
    return max(counts, key=counts.__getitem__)


def _label(seeds: Sequence[_Run], groups: Sequence[Sequence[_Run]]) -> str:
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


def learning_curves(folders: Iterable[Path], metric: str | None = None) -> Any:
    """A matplotlib figure, with a row for each environment."""
    try:
        from matplotlib import colormaps
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter
    except ImportError:
        raise ConfigError(
            "Plots need matplotlib. Install the plot extra: pip install './core[plot]'."
        ) from None
    found = [each for given in folders for each in _run_folders(given.expanduser())]
    runs = [_read(folder) for folder in {each.resolve(): each for each in found}.values()]
    metric = _choose_metric(runs, metric)
    for run in runs:
        if not run.points(metric).size:
            print(f"{run.folder} is left out: it has no {metric}.", file=sys.stderr)
    tasks = _grouped(
        (run for run in runs if run.points(metric).size), lambda run: run.settings.get("env")
    )
    figure = Figure(figsize=(10, 3.4 * len(tasks)), layout="constrained")
    rows = figure.subplots(len(tasks), len(_AXES), sharey="row", squeeze=False)
    for row, task in zip(rows, tasks, strict=True):
        groups = _grouped(task, lambda run: frozenset(run.settings.items()))
        many = len(groups) > 10
        palette = colormaps["turbo"].resampled(len(groups)) if many else colormaps["tab10"]
        for index, seeds in enumerate(groups):
            points, label = [run.points(metric) for run in seeds], _label(seeds, groups)
            for column, axes in enumerate(row):
                _draw(axes, [(each[column], each[-1]) for each in points], palette(index), label)
        for axes, unit in zip(row, _AXES.values(), strict=True):
            axes.set_xlabel(unit)
            axes.set_xlim(left=0)
            axes.grid(alpha=0.3)
        row[0].xaxis.set_major_formatter(EngFormatter(sep=""))
        row[0].set_ylabel(textwrap.fill(_METRICS.get(metric, metric), 40), parse_math=False)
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
        str | None, typer.Option(help="A result's key. By default, the mean return.")
    ] = None,
) -> None:
    """Draw the return against steps and time. Runs that differ only in seed form one band."""
    with output_file(out.expanduser(), ".png", ".svg", ".pdf") as file:
        figure = learning_curves(folders, metric)
        legends = filter(None, (axes.get_legend() for axes in figure.axes))
        extra = [*figure.get_default_bbox_extra_artists(), *legends]
        try:
            figure.savefig(file, dpi=100, bbox_inches="tight", bbox_extra_artists=extra)
        except OSError as error:
            raise ConfigError(f"Cannot write {out}: {error.strerror}.") from None
    print(f"The plot is in {out}")

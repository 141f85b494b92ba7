"""`rlcore compare`: groups of seeds at equal steps."""

import math
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from rlcore import ConfigError
from rlcore.tools import to_json
from rlcore_experiments.printing import number
from rlcore_experiments.results.logged_runs import METRICS, Curve, run_folders
from rlcore_experiments.results.ranking import comparable_curves, differing, direction
from rlcore_experiments.results.seed_statistics import (
    interquartile_mean,
    interval,
    level_for,
    verdicts,
)


class Better(StrEnum):
    HIGHER = "higher"
    LOWER = "lower"


def _repeats(curve: Curve, longer: Curve) -> bool:
    """Whether it is the same seed, with the same settings or with ones that changed nothing."""
    values = curve.points[::2]
    is_same = curve.settings == longer.settings
    is_same = is_same or np.array_equal(values, longer.points[::2, : values.shape[1]])
    return curve.seed is not None and curve.seed == longer.seed and is_same


def _independent(group: Sequence[Curve]) -> list[Curve]:
    """Each seed once, in its longest run."""
    kept: dict[Path, Curve] = {}
    for curve in sorted(group, key=lambda curve: -curve.points[0, -1]):
        if first := next((x for x in kept.values() if _repeats(curve, x)), None):
            print(f"{curve.folder} is left out: it repeats {first.folder}.", file=sys.stderr)
        else:
            kept[curve.folder] = curve
    return [curve for curve in group if curve.folder in kept]


def _groups(folders: Sequence[Path], metric: str | None) -> tuple[str, dict[Path, list[Curve]]]:
    members = {folder: run_folders([folder]) for folder in folders}
    every = [run for runs in members.values() for run in runs]
    if len({run.resolve() for run in every}) < len(every):
        raise ConfigError("A run is in two of the folders. Give each group of seeds once.")
    metric, curves = comparable_curves(every, metric)
    groups = {
        name: _independent([x for x in curves if x.folder in runs])
        for name, runs in members.items()
    }
    for name, group in groups.items():
        if not group:
            raise ConfigError(f"No run in {name} has a value for {metric}.")
        if keys := differing(group):
            print(f"Warning: the runs in {name} differ in {', '.join(keys)}.", file=sys.stderr)
    return metric, groups


def comparison(
    folders: Sequence[Path], metric: str | None = None, better: Better | None = None
) -> list[dict[str, Any]]:
    """One entry for each folder, the best first."""
    metric, groups = _groups(folders, metric)
    sign = direction(metric) if better is None else 1 if better == Better.HIGHER else -1
    if sign is None:
        raise ConfigError(
            f"Is a higher or a lower {metric} better? Add --better higher or --better lower."
        )
    curves = [curve for group in groups.values() for curve in group]
    shortest = min(curves, key=lambda curve: curve.points[0, -1])
    steps = shortest.points[0, -1]
    if late := [curve for curve in curves if curve.points[0, 0] > steps]:
        raise ConfigError(
            f"{shortest.folder} ends at {steps:,.0f} steps, before {late[0].folder} has a value "
            f"for {metric}. Resume it, so that they can be compared at equal steps."
        )
    keys, found = differing(group[0] for group in groups.values()), list[dict[str, Any]]()
    for name, group in groups.items():
        at = [[np.interp(steps, x.points[0], row) for row in x.points[1:]] for x in group]
        seconds, scores = np.array(at).T
        found.append(
            {
                "folder": name,
                "metric": metric,
                "steps": int(steps),
                "limited_by": shortest.folder,
                "seeds": len(group),
                "iqm": float(interquartile_mean(scores)),
                "interval": interval(scores) if len(group) > 1 else None,
                "scores": scores,
                "seconds": seconds.mean(),
                "best_run": group[int((sign * scores).argmax())].folder,
                "settings": {key: group[0].settings.get(key) for key in keys},
            }
        )
    found.sort(key=lambda entry: -sign * entry["iqm"])
    for other, verdict in zip(
        found[1:], verdicts([sign * x["scores"] for x in found]), strict=True
    ):
        other |= verdict
    return found


def _verdict(best: dict[str, Any], other: dict[str, Any], groups: int) -> str:
    lead = (
        f"ahead in {other['best_is_ahead']:.0%} of the pairs of seeds, p = {other['p_value']:.2g}"
    )
    if other["is_behind"]:
        return f"{best['folder']} is better than {other['folder']} ({lead})."
    least = next(n for n in range(2, 99) if 2 / math.comb(2 * n, n) <= level_for(groups))
    advice = f" It takes at least {least} in each." * (min(best["seeds"], other["seeds"]) < least)
    return f"Too few seeds to tell {best['folder']} from {other['folder']} ({lead}).{advice}"


def _print(found: Sequence[dict[str, Any]]) -> None:
    best, *others = found
    metric, steps = METRICS.get(best["metric"], best["metric"]), best["steps"]
    print(f"The {metric} at {steps:,} steps, which is as far as {best['limited_by']} goes.")
    table = [["group", "seeds", "interquartile mean", "95% interval", "time", "settings"]]
    for entry in found:
        spread = " to ".join(map(number, entry["interval"] or ())) or "-"
        settings = " ".join(f"{key}={x}" for key, x in entry["settings"].items() if x is not None)
        figures = str(entry["seeds"]), number(entry["iqm"]), spread, f"{entry['seconds']:,.1f} s"
        table.append([str(entry["folder"]), *figures, settings])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    for other in others:
        print(_verdict(best, other, len(found)))
    if min(entry["seeds"] for entry in found) < 10:
        print("With under 10 seeds, such an interval tends to be too narrow.")
    print(f"The best run of the first group is {best['best_run']}")


def compare(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Each is one group of seeds.")
    ],
    metric: Annotated[str | None, typer.Option(help="A result's key; else the return.")] = None,
    better: Annotated[
        Better | None, typer.Option(help="Which end of --metric, if it is no return.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a group.")] = False,
) -> None:
    """Compare groups of seeds at equal steps.

    \b
    Example:
      rlcore compare runs/fast runs/slow
    """
    found = comparison([folder.expanduser() for folder in folders], metric, better)
    if json:
        print(*map(to_json, found), sep="\n")
    else:
        _print(found)

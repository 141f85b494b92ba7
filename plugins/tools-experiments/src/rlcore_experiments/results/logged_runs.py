"""What `rlcore plot` and `rlcore compare` read: run folders' settings, and one metric."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcore import ConfigError
from rlcore.api import Array, numbers_of, suggest
from rlcore.tools import RunFolder, explained

RESULTS = "result.jsonl"
AXES = {"timesteps_total": "steps", "time_total_s": "seconds"}
METRICS = {
    "episode_reward_mean": "mean return",
    "evaluation/episode_reward_mean": "mean return in evaluation",
    "mean_loss": "mean loss",
}
"""Without --metric, the first of these that a run has measured."""


@dataclass(frozen=True)
class Curve:
    folder: Path
    settings: dict[str, str]
    """Dotted keys and their values as text, with `run` and without `seed`."""
    seed: str | None
    points: Array
    """[3, N]: steps, seconds and the metric, where all three are known."""


def _runs_in(given: Path) -> list[Path]:
    if given.is_file() and given.name in (RESULTS, "progress.csv"):
        given = given.parent
    if not given.is_dir():
        raise ConfigError(f"{given} is not a folder. Give the --out of `rlcore train`.")
    found = [run.path for run in RunFolder.find(given)]
    if not found:
        raise ConfigError(
            f"There is no {RESULTS} in {given} or below it. Give a run folder in which an "
            "iteration has ended, or a folder of such runs."
        )
    return found


def run_folders(folders: Iterable[Path]) -> list[Path]:
    """The runs in or below the folders, each once."""
    found = [each for given in folders for each in _runs_in(given.expanduser())]
    return list({each.resolve(): each for each in found}.values())


def _curve(folder: Path, metric: str) -> Curve:
    run = RunFolder(folder)
    named = run.settings() or {"run": folder.resolve().name}
    settings = {key: x if isinstance(x, str) else json.dumps(x) for key, x in named.items()}
    seed = settings.pop("seed", "null")
    return Curve(folder, settings, None if seed == "null" else seed, run.series(*AXES, metric))


def last_results(folders: Iterable[Path]) -> list[dict[str, Any]]:
    """Of the runs that have one."""
    with explained(ConfigError, f"Cannot read a {RESULTS}"):
        return [result for folder in folders if (result := RunFolder(folder).last_result())]


def _key_for(asked: str, folders: Sequence[Path]) -> str:
    """The end of a nested key is enough if only one has it."""
    nested = asked.replace(".", "/")
    for sampled in (True, False):  # Only a rare key needs all of them.
        rows = (numbers_of(x) for path in folders for x in RunFolder(path).results(sampled=sampled))
        known = {key for row in rows for key, x in row.items() if math.isfinite(x)}
        if exact := [key for key in (asked, nested) if key in known]:
            return exact[0]
        choices = sorted(key for key in known if key.endswith(f"/{nested}"))
        if len(choices) > 1:
            raise ConfigError(f"--metric {asked} could be {' or '.join(choices)}. Name one.")
        if choices:
            return choices[0]
    raise _lacking(asked, suggest(nested, known | {key.rpartition("/")[2] for key in known}))


def _lacking(metric: str, hint: str) -> ConfigError:
    return ConfigError(
        f"No result has a value for {metric}.{hint} --metric takes any number in {RESULTS}."
    )


def read_curves(
    folders: Sequence[Path], asked: str | None, usual: Iterable[str] = (), *, of_all: bool = False
) -> tuple[str, list[Curve]]:
    """The metric that was asked for, and the runs that have it.

    Unasked, it is the one of the `usual` that the most runs have, or with `of_all` that all have.
    """
    best: list[Curve] = []
    with explained(ConfigError, f"Cannot read a {RESULTS}"):
        choices = [_key_for(asked, folders)] if asked else list(usual)
        for key in dict.fromkeys(choices):
            found = [_curve(folder, key) for folder in folders]
            if len(found := [curve for curve in found if curve.points.size]) > len(best):
                metric, best = key, found
            if len(best) == len(folders):
                break
    if not best or (of_all and len(best) < len(folders)):
        raise _lacking(choices[0], " No episode has ended yet.")
    for folder in sorted(set(folders) - {curve.folder for curve in best}):
        print(f"{folder} is left out: it has no {metric}.", file=sys.stderr)
    return metric, best

"""What `rlcore plot` reads: the settings and results in run folders."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError, explained, suggest
from rlcore._base.types import Array
from rlcore._config.files import read_mapping
from rlcore._format.checkpoint import MANIFEST
from rlcore._format.logs import RESULTS, flatten, read_results
from rlcore._training.run_folder import SETTINGS, run_root

AXES = {"timesteps_total": "steps", "time_total_s": "seconds"}
METRICS = {
    "episode_reward_mean": "mean return",
    "evaluation/episode_reward_mean": "mean return in evaluation",
    "mean_loss": "mean loss",
}
"""Without --metric, the first of these that a run has measured."""


@dataclass(frozen=True)
class LoggedRun:
    folder: Path
    settings: dict[str, str]
    """Dotted keys and their values as text, with `run` and without `seed`."""
    results: list[dict[str, Any]]
    """Flattened."""

    def points(self, metric: str) -> Array:
        """[3, N]: steps, seconds and the metric, where all three are known."""
        rows = ([result.get(key) for key in (*AXES, metric)] for result in self.results)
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


def _read(folder: Path) -> LoggedRun:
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
    with explained(ConfigError, f"Cannot read {folder / RESULTS}"):
        return LoggedRun(folder, settings, [flatten(result) for result in read_results(folder)])


def read_runs(folders: Iterable[Path]) -> list[LoggedRun]:
    """The runs in or below the folders, each once."""
    found = [each for given in folders for each in _run_folders(given.expanduser())]
    return [_read(folder) for folder in {each.resolve(): each for each in found}.values()]


def choose_metric(runs: Sequence[LoggedRun], asked: str | None) -> str:
    """The metric that the most runs have. The end of a nested key is enough if only one has it."""
    known = {key for run in runs for row in run.results for key, x in row.items() if _is_number(x)}
    choices = [*(run.results[-1].get("headline", "") for run in runs if run.results), *METRICS]
    choices = list(filter(None, choices))
    if asked:
        nested = asked.replace(".", "/")
        choices = [key for key in (asked, nested) if key in known]
        if not choices:
            choices = sorted(key for key in known if key.endswith(f"/{nested}"))
            if len(choices) > 1:
                raise ConfigError(f"--metric {asked} could be {' or '.join(choices)}. Name one.")
    counts = {key: sum(bool(run.points(key).size) for run in runs) for key in choices}
    if not any(counts.values()):
        names = known | {key.rpartition("/")[2] for key in known}
        hint = suggest(nested, names) if asked else " No episode has ended yet."
        raise ConfigError(
            f"No result has a value for {asked or choices[0]}.{hint} --metric takes any number in "
            f"{RESULTS}."
        )
    return max(counts, key=counts.__getitem__)

"""A run folder: its name, what it holds, and one writer at a time."""

import itertools
import math
import os
import re
import time
from array import array
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from filelock import FileLock, Timeout

from rlcore._base.errors import ConfigError, explained
from rlcore._base.files import replace_text
from rlcore._base.nests import get_dotted, get_nested
from rlcore._base.types import Array
from rlcore._config.experiment import read_experiment
from rlcore._config.files import read_mapping
from rlcore._format.checkpoint import (
    MANIFEST,
    SEEDS,
    Checkpoint,
    checkpoint_folders,
    names_best,
    open_checkpoint,
)
from rlcore._format.results import (
    RESULTS,
    dotted_settings,
    keep_results,
    last_result,
    plain,
    read_results,
    sampled_results,
    to_json,
)
from rlcore._format.trust import needs_trust
from rlcore._settings.base import Settings
from rlcore._settings.variables import without_secrets

SETTINGS = "settings.json"


def run_name(algorithm: str, env: Any) -> str:
    name = env if isinstance(env, str) else getattr(env, "__name__", "")
    return re.sub(r"[^\w.-]+", "-", f"{algorithm} {name} {time.strftime('%Y%m%d-%H%M%S')}")


def new_run_path(algorithm: str, env: Any) -> Path:
    """Make a folder under runs/ that no other run has."""
    stem = run_name(algorithm, env)
    for count in itertools.count(1):
        path = Path("runs", stem if count == 1 else f"{stem}-{count}")
        with (
            explained(ConfigError, f"Cannot make {path}", "Give a folder."),
            suppress(FileExistsError),
        ):
            path.mkdir(parents=True)
            break
    return path


def run_root(path: Path) -> Path:
    """The run folder that holds the checkpoint at `path`. Any other path is its own."""
    folder = path.parent if path.name == MANIFEST or names_best(path) else path
    if (folder / MANIFEST).exists() and not (folder / SETTINGS).exists():
        for parent in list(folder.resolve().parents)[:2]:
            if (parent / SETTINGS).exists() and (parent / "checkpoints").is_dir():
                return parent
    return folder


def is_save_due(settings: Settings, iteration: int, saved_at: float) -> bool:
    """`saved_at` is the `time.monotonic()` of the last automatic checkpoint."""
    freq, interval = settings.checkpoint_freq, settings.checkpoint_interval_s
    by_count = freq and iteration % freq == 0
    return bool(by_count or (interval and time.monotonic() - saved_at >= interval))


class SavedCheckpoint(NamedTuple):
    """What can be told of a checkpoint without loading it."""

    path: Path
    timestep: int
    saved_at: float
    """As `time.time()` gave it."""
    needs_trust: bool
    """Whether opening it in a new process takes `--trust`."""


class SavedPolicy(NamedTuple):
    """The same for one of its policies."""

    path: Path
    config: dict[str, Any]
    """Its settings as they are stored."""
    may_meet_masks: bool
    """False if it was trained, and no environment gave a mask beside its observation."""


class RunFolder:
    """It reads a run's settings, results and checkpoints, also while the run goes on.

    To write, enter it with `with`. That makes the folder, and locks it until the block or the
    process ends. `patience` is how many seconds to wait for another writer.
    """

    def __init__(self, path: str | os.PathLike[str], *, patience: float = 0) -> None:
        self.path, self._made = Path(path).expanduser(), False
        self.results_file = self.path / RESULTS
        self._stale: list[Path] = []
        self._lock = FileLock(self.path / ".lock", timeout=patience, thread_local=False)

    @classmethod
    def new(cls, algorithm: str, env: Any) -> Self:
        """A folder under runs/ that no other run has. If it is left empty, it is removed."""
        folder = cls(new_run_path(algorithm, env))
        folder._made = True
        return folder

    @classmethod
    def find(cls, path: str | os.PathLike[str]) -> list[Self]:
        """The run with results that `path` is or is a checkpoint of, or else those below it."""
        own = cls(run_root(Path(path).expanduser()))
        files = [own.results_file] if own.results_file.exists() else own.path.rglob(RESULTS)
        return [cls(folder) for folder in sorted(file.parent for file in files)]

    def __enter__(self) -> Self:
        self._made |= not self.path.exists()
        with explained(ConfigError, f"Cannot write to {self.path}"):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except Timeout:
                raise ConfigError(
                    f"Another run is writing to {self.path}. Give another folder."
                ) from None
            self._found = set(self.path.iterdir())
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        if {file.name for file in self.path.iterdir()} <= {".lock"}:
            (self.path / ".lock").unlink(missing_ok=True)
            if self._made:
                self.path.rmdir()

    @property
    def has_checkpoint(self) -> bool:
        """Whether there is one to resume from."""
        return bool(checkpoint_folders(self.path))

    def refuse_if_used(self) -> None:
        """Refuse a folder that holds anything of value: all but a run that never made an update."""
        found = checkpoint_folders(self.path)
        untrained = [x for x in map(Checkpoint.read, found) if "run" in x.data and x.is_untrained]
        if len(untrained) < len(found) or any((self.path / x).exists() for x in (RESULTS, SEEDS)):
            raise ConfigError(
                f"{self.path} holds an earlier run. Continue it with `rlcore resume` or --resume, "
                "or give another folder."
            )
        if (self.path / SETTINGS).exists() and not found:
            raise ConfigError(f"{self.path} has a {SETTINGS} of its own. Give another folder.")
        self._stale = found

    def saved_stop(self) -> Any:
        """The stop that the run was given, as a dict, or None."""
        file = self.path / SETTINGS
        return read_experiment(file).stop if file.exists() else None

    def write_settings(self, run: str, config: Mapping[str, Any], stop: Mapping[str, Any]) -> None:
        """In the form of a settings file, so that `rlcore train --config` repeats the run."""
        content = {"run": run, "stop": stop, "config": without_secrets(plain(config))}
        self.write_note(SETTINGS, content)

    def settings(self) -> dict[str, Any]:
        """Plain values by dotted key, with the algorithm's name as `run`. There may be none."""
        saved = self.read_note(SETTINGS)
        config = saved.get("config")
        named = dotted_settings(saved.get("run"), config if isinstance(config, dict) else {})
        return named if saved else {}

    def read_note(self, name: str) -> dict[str, Any]:
        """The keys and values of a JSON file in the folder. A missing one has none."""
        return read_mapping(self.path / name) if (self.path / name).is_file() else {}

    def write_note(self, name: str, content: Mapping[str, Any]) -> None:
        """Write such a file, whole or not at all."""
        replace_text(self.path / name, to_json(content, indent=2) + "\n")

    def results(self, *, sampled: bool = False) -> Iterable[dict[str, Any]]:
        """Each iteration's result, where NaN is None. `sampled` takes a few hundred of them."""
        return sampled_results(self.path) if sampled else read_results(self.path)

    def last_result(self) -> dict[str, Any] | None:
        """It is read without the others."""
        return last_result(self.path)[0]

    def series(self, *keys: str) -> Array:
        """[keys, N]: these numbers, from each result that has them all. Nested keys take "/"."""
        values = array("d")
        for result in self.results():
            row = [get_nested(result, key) for key in keys]
            if all(isinstance(x, int | float) and math.isfinite(x) for x in row):
                values.extend(row)
        return np.array(values).reshape(-1, len(keys)).T

    def keep_results(self, iteration: int) -> None:
        """Drop the results after `iteration`, for a run that goes on from there."""
        keep_results(self.path, iteration)

    def checkpoint(self) -> SavedCheckpoint:
        """The latest, or the one that the path names. Without one, it raises `CheckpointError`."""
        found = open_checkpoint(self.path)
        trust = needs_trust(found.data["config"])
        return SavedCheckpoint(found.folder, found.timestep, found.data["saved_at"], trust)

    def policy(self, policy_id: str | None = None) -> SavedPolicy:
        """A policy of that checkpoint. Of several, it needs the id."""
        found = open_checkpoint(self.path).of(policy_id)
        masks = get_dotted(found.data, "trainer.source.masks")
        return SavedPolicy(found.folder, found.data["config"], masks is not False)

"""A run folder: one writer at a time, its settings, and checkpoints that are pruned."""

import itertools
import logging
import math
import re
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from rlcore._base.errors import CheckpointError, ConfigError, explained
from rlcore._base.files import replace_text
from rlcore._config.experiment import read_experiment
from rlcore._format.checkpoint import (
    MANIFEST,
    SEEDS,
    Checkpoint,
    automatic_checkpoints,
    checkpoint_folders,
    names_best,
    open_checkpoint,
    write_checkpoint,
)
from rlcore._format.pieces import REPLAY
from rlcore._format.record import STARTS
from rlcore._format.results import RESULTS, plain, to_json
from rlcore._settings.base import Settings
from rlcore._settings.variables import without_secrets

SETTINGS = "settings.json"
_AUTOMATIC = re.compile(r"\d{6,}(-\d+)?")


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


class RunFolder:
    """The lock is the operating system's, so it ends with the process however that dies."""

    def __init__(self, path: Path, *, is_new: bool = False, patience: float = 0) -> None:
        """`patience` is how many seconds to wait for another writer to end."""
        self.path, self._made = path, is_new
        self.best: Path | None = None
        """The checkpoint with the best score, as of the last `save`."""
        self._branch = 0
        self._stale: list[Path] = []
        self._written: list[Path] = []
        self._lock = FileLock(path / ".lock", timeout=patience, thread_local=False)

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

    def discard(self) -> None:
        """Remove what a run wrote that holds nothing of value. The user's own files stay."""
        with suppress(OSError):
            for folder in {*self._written, self.path / REPLAY} - self._found:
                shutil.rmtree(folder, ignore_errors=True)
            for file in {
                self.path / SETTINGS,
                self.path / STARTS,
                *self.path.glob("events.out.tfevents.*.rlcore"),
            }:
                if file not in self._found or file.name == SETTINGS:
                    file.unlink(missing_ok=True)
            (self.path / "checkpoints").rmdir()

    @property
    def has_checkpoint(self) -> bool:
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
        file = self.path / SETTINGS
        return read_experiment(file).stop if file.exists() else None

    def write_settings(self, run: str, config: Mapping[str, Any], stop: Mapping[str, Any]) -> None:
        """In the form of a settings file, so that `rlcore train --config` repeats the run."""
        content = {"run": run, "stop": stop, "config": without_secrets(plain(config))}
        replace_text(self.path / SETTINGS, to_json(content, indent=2) + "\n")

    def best_score(self) -> float:
        kept = (x for x in automatic_checkpoints(self.path) if x.folder not in self._stale)
        return max((each.score for each in kept), default=-math.inf)

    def go_on_from(self, checkpoint: Checkpoint, save: Callable[[], None]) -> None:
        """Where that turns the run back, all that came later is kept, and a new branch begins."""
        found = automatic_checkpoints(self.path)
        self._branch = found[0].branch if found else 0
        with suppress(CheckpointError):
            if open_checkpoint(self.path).folder.samefile(checkpoint.folder):
                return
        results = self.path / RESULTS
        left, wanted = (
            results.with_suffix(f".branch-{x}.jsonl") for x in (self._branch, checkpoint.branch)
        )
        if results.exists():
            shutil.copyfile(results, left)
            logging.getLogger("rlcore").warning(
                "Going back to %s. The later checkpoints stay, and the results so far are in %s.",
                *(checkpoint.folder, left),
            )
        self._branch = max((each.branch for each in found), default=0) + 1
        save()  # The latest checkpoint must be where the logs go on from, should the run die now.
        if wanted.exists():
            shutil.copyfile(wanted, results)

    def save(
        self, data: dict[str, Any], parts: Any, score: float | None, keep: int, is_extra: bool
    ) -> Path:
        """Write an automatic checkpoint. Keep the latest `keep` of its branch, and the best.

        An extra one is kept only while it is the latest or the best.
        """
        existing = []
        for path in checkpoint_folders(self.path):
            with suppress(CheckpointError):
                existing.append(Checkpoint.read(path))
        # No checkpoint is written over: only pruning removes one.
        first = folder = self.path / "checkpoints" / f"{data['trainer']['iteration']:06d}"
        for count in itertools.count(2):
            if not (folder / MANIFEST).exists():
                break
            folder = first.with_name(f"{first.name}-{count}")
        # It must count as the latest even where the clock is behind the last machine's.
        saved_at = max([data["saved_at"], *(each.data["saved_at"] + 1e-3 for each in existing)])
        run = {"score": score, "extra": is_extra, "branch": self._branch}
        data = data | {"saved_at": saved_at, "run": run}
        write_checkpoint(folder, data, parts)
        self._written = [*(x for x in self._written if x.exists()), folder]

        while self._stale:
            (self._stale.pop() / MANIFEST).unlink()
        older = [x for x in existing if "run" in x.data and (x.folder / MANIFEST).exists()]
        older.sort(key=lambda each: each.data["saved_at"], reverse=True)
        best = max([Checkpoint(folder, data), *older], key=lambda each: each.score)
        self.best = best.folder
        older = [each for each in older if each.branch == self._branch]
        kept = [x.folder for x in older if not x.data["run"].get("extra")][: keep - 1]
        for each in older:
            if each.folder not in (best.folder, *kept) and _AUTOMATIC.fullmatch(each.folder.name):
                (each.folder / MANIFEST).unlink()
        # These include what a crash left unfinished.
        for path in folder.parent.iterdir():
            if _AUTOMATIC.fullmatch(path.name) and not (path / MANIFEST).exists():
                shutil.rmtree(path, ignore_errors=True)
        return folder

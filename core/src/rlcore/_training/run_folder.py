"""A run folder: one writer at a time, its settings, and checkpoints that are pruned."""

import itertools
import math
import re
import shutil
import time
from collections.abc import Mapping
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
    checkpoint_folders,
    write_checkpoint,
)
from rlcore._format.record import STARTS
from rlcore._format.results import RESULTS, to_json
from rlcore._settings.base import Settings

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
    folder = path.parent if path.name == MANIFEST else path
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
            for folder in self._written:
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
        untrained = [each for each in map(Checkpoint.read, found) if _is_untrained(each)]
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
        content = {"run": run, "stop": stop, "config": config}
        replace_text(self.path / SETTINGS, to_json(content, indent=2) + "\n")

    def save(self, data: dict[str, Any], parts: Any, score: float | None, keep: int) -> Path:
        """Write an automatic checkpoint. Keep the latest `keep` of those, and the best."""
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
        data = data | {"saved_at": saved_at, "run": {"score": score}}
        write_checkpoint(folder, data, parts)
        self._written = [*(x for x in self._written if x.exists()), folder]

        while self._stale:
            (self._stale.pop() / MANIFEST).unlink()
        older = [x for x in existing if "run" in x.data and (x.folder / MANIFEST).exists()]
        older.sort(key=lambda each: each.data["saved_at"], reverse=True)
        best = max([Checkpoint(folder, data), *older], key=_score)
        self.best = best.folder
        for each in older[keep - 1 :]:
            if each is not best and _AUTOMATIC.fullmatch(each.folder.name):
                (each.folder / MANIFEST).unlink()
        # These include what a crash left unfinished.
        for path in folder.parent.iterdir():
            if _AUTOMATIC.fullmatch(path.name) and not (path / MANIFEST).exists():
                shutil.rmtree(path, ignore_errors=True)
        return folder


def _is_untrained(checkpoint: Checkpoint) -> bool:
    policies = checkpoint.data["policies"].values()
    return "run" in checkpoint.data and not any(policy["num_updates"] for policy in policies)


def _score(checkpoint: Checkpoint) -> float:
    score = checkpoint.data["run"].get("score")
    return -math.inf if score is None else float(score)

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

from rlcore._checkpoints.files import (
    MANIFEST,
    Checkpoint,
    checkpoint_folders,
    replace_text,
    write_checkpoint,
)
from rlcore._errors import CheckpointError, ConfigError
from rlcore._training.logs import RESULTS
from rlcore._training.results import to_json

SETTINGS = "settings.json"


def new_run_path(algorithm: str, env: Any) -> Path:
    """Make a folder under runs/ that no other run has."""
    name = env if isinstance(env, str) else getattr(env, "__name__", "")
    stem = re.sub(r"[^\w.-]+", "-", f"{algorithm} {name} {time.strftime('%Y%m%d-%H%M%S')}")
    for count in itertools.count(1):
        path = Path("runs", stem if count == 1 else f"{stem}-{count}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise ConfigError(f"Cannot make {path}: {error.strerror}. Give a folder.") from None
        break
    return path


def run_root(checkpoint: Path) -> Path:
    """The run folder that holds a checkpoint; for one on its own, its own folder."""
    parents = [p for p in list(checkpoint.resolve().parents)[:2] if (p / SETTINGS).exists()]
    return parents[0] if parents else checkpoint


class RunFolder:
    """The lock is the operating system's, so it ends with the process however that dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / ".lock", timeout=0, thread_local=False)

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise ConfigError(
                f"Another run is writing to {self.path}. Give another folder."
            ) from None
        except OSError as error:
            raise ConfigError(f"Cannot write to {self.path}: {error.strerror}.") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        if {file.name for file in self.path.iterdir()} <= {".lock"}:
            shutil.rmtree(self.path, ignore_errors=True)

    @property
    def has_checkpoint(self) -> bool:
        return (self.path / MANIFEST).exists() or bool(checkpoint_folders(self.path))

    def refuse_if_used(self) -> None:
        if self.has_checkpoint or (self.path / RESULTS).exists():
            raise ConfigError(
                f"{self.path} holds an earlier run. Continue it with `rlcore resume` or --resume, "
                "or give another folder."
            )

    def write_settings(self, run: str, config: Mapping[str, Any], stop: Mapping[str, Any]) -> None:
        """In the form of a settings file, so that `rlcore train --config` repeats the run."""
        content = {"run": run, "stop": stop, "config": config}
        replace_text(self.path / SETTINGS, to_json(content, indent=2) + "\n")

    def save(self, data: dict[str, Any], parts: Any, run: Mapping[str, Any], keep: int) -> Path:
        """Write an automatic checkpoint. Keep the latest `keep` of those, and the best."""
        folder = self.path / "checkpoints" / f"{data['trainer']['iteration']:06d}"
        with suppress(CheckpointError):
            if "run" not in Checkpoint.read(folder).data:  # The user saved one by that name.
                folder = folder.with_name(f"{folder.name}-auto")
        write_checkpoint(folder, data | {"run": run}, parts)
        automatic = []
        for each in folder.parent.iterdir():
            if re.fullmatch(r"\d{6,}(-auto)?", each.name) and not (each / MANIFEST).exists():
                shutil.rmtree(each, ignore_errors=True)  # A crash left it unfinished.
            with suppress(CheckpointError):
                if "run" in (checkpoint := Checkpoint.read(each)).data:
                    automatic.append(checkpoint)
        automatic.sort(key=lambda checkpoint: checkpoint.data["saved_at"], reverse=True)
        best = max(automatic, key=_score)
        for checkpoint in automatic[keep:]:
            if checkpoint is not best and checkpoint.folder != folder:
                (checkpoint.folder / MANIFEST).unlink()
                shutil.rmtree(checkpoint.folder, ignore_errors=True)
        return folder


def _score(checkpoint: Checkpoint) -> float:
    score = checkpoint.data["run"].get("score")
    return -math.inf if score is None else float(score)

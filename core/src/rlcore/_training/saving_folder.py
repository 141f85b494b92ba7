"""The folder of a run that is training: its checkpoints, their branches and their pruning."""

import itertools
import logging
import math
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcore._base.errors import CheckpointError
from rlcore._format.checkpoint import (
    MANIFEST,
    Checkpoint,
    automatic_checkpoints,
    checkpoint_folders,
    open_checkpoint,
    write_checkpoint,
)
from rlcore._format.pieces import REPLAY
from rlcore._format.record import STARTS
from rlcore._format.results import RESULTS
from rlcore._training.run_folder import SETTINGS, RunFolder

_AUTOMATIC = re.compile(r"\d{6,}(-\d+)?")


class SavingFolder(RunFolder):
    def __init__(self, path: Path, *, patience: float = 0) -> None:
        super().__init__(path, patience=patience)
        self.best: Path | None = None
        """The checkpoint with the best score, as of the last `save`."""
        self._branch = 0
        self._written: list[Path] = []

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

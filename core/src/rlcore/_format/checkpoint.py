"""A checkpoint on disk: `checkpoint.json` and the safetensors files that it lists.

Array files get new names, and the JSON file is renamed into place last. A folder therefore holds
the old checkpoint or the new one, whenever the process dies.
"""

import json
import logging
import math
import os
import re
import secrets
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from rlcore._base.errors import CheckpointError, Error, RunError, explained
from rlcore._base.files import flush, replace_text
from rlcore._base.types import Array, Weights
from rlcore._format.manifest import manifest_problem
from rlcore._format.values import Unavailable, decode
from rlcore._plugins.host import plugin_hint
from rlcore.interfaces.policy import DEFAULT_POLICY_ID, pick_policy
from rlcore.interfaces.source import PolicySpaces

FORMAT_VERSION = 3
MANIFEST = "checkpoint.json"
SEEDS = "seeds.json"
"""It marks a folder that holds one run for each of several seeds."""
BEST = "best"
"""After a run folder's path, it names the checkpoint with the highest score."""
_FORMAT = "rlcore checkpoint"
_ARRAY_FILE = re.compile(r"[a-z]+\d*-[0-9a-f]{8}\.safetensors")


@contextmanager
def damage_reported(folder: Path) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (
        *(LookupError, TypeError, ValueError, AttributeError),
        *(AssertionError, ArithmeticError, RecursionError, MemoryError),
    ) as error:
        raise CheckpointError(f"{folder / MANIFEST} is damaged: {error!r}.") from error


def _checksum(file: Path) -> int:
    total = 0
    with file.open("rb") as stream:
        while block := stream.read(2**22):
            total = zlib.crc32(block, total)
    return total


def write_arrays(file: Path, arrays: Mapping[str, Array]) -> int:
    """Return the file's checksum."""
    save_file({key: np.asarray(x, order="C") for key, x in arrays.items()}, file)
    with suppress(OSError):  # Some mounts have no permissions to change.
        file.chmod(file.parent.stat().st_mode & 0o666)
    flush(file)
    return _checksum(file)


def read_arrays(file: Path, checksum: int, advice: str = "") -> Weights:
    try:
        if _checksum(file) != checksum:
            raise CheckpointError(f"{file} is cut off or damaged.{advice}")
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"Cannot read {file}: {error}.") from None


def part_name(part: str, place: int) -> str:
    """The policy in each place, from 0, has its own `weights` and `learner`."""
    return f"{part}{place or ''}"


def write_checkpoint(
    folder: Path, data: Mapping[str, Any], parts: Mapping[str, Mapping[str, Array]]
) -> None:
    token, files, was_new = secrets.token_hex(4), {}, not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for part, arrays in parts.items():
            if arrays:
                file = folder / f"{part}-{token}.safetensors"
                files[part] = {"name": file.name, "crc32": write_arrays(file, arrays)}
        manifest = {"format": _FORMAT, "format_version": FORMAT_VERSION, "files": files, **data}
        replace_text(folder / MANIFEST, json.dumps(manifest, indent=1, allow_nan=False))
    except (OSError, SafetensorError) as error:
        with suppress(OSError):
            for file in folder.glob(f"*-{token}.safetensors"):
                file.unlink()
            if was_new:
                folder.rmdir()
        raise RunError(
            f"Could not save to {folder}: {error}. Earlier checkpoints are untouched."
        ) from None
    with suppress(OSError):  # Windows and some mounts cannot flush a folder.
        flush(folder)
        flush(folder.parent)
    for file in folder.iterdir():
        if _ARRAY_FILE.fullmatch(file.name) and token not in file.name:
            file.unlink()


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    data: dict[str, Any]
    policy_id: str | None = None
    """The one that is meant where a caller names none; by default, the first."""

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        file = folder / MANIFEST
        with explained(CheckpointError, f"Cannot read {file}"):
            text = file.read_bytes()
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise CheckpointError(f"{file} is cut off or damaged: {error}.") from None
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise CheckpointError(f"{file} is not an rlcore checkpoint.")
        if data.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise CheckpointError(
                f"{file} has format version {data.get('format_version')}, and this rlcore reads "
                f"up to version {FORMAT_VERSION}. Upgrade rlcore to open a newer checkpoint."
            )
        if data["format_version"] == 1:
            with damage_reported(folder):
                # It had one policy, which also held the run's clock.
                policy = data.pop("policy") | {"spaces": data.pop("spaces")}
                data["trainer"]["timestep"] = policy.pop("timestep")
                data["policies"] = {DEFAULT_POLICY_ID: policy}
        if problem := manifest_problem(data):
            raise CheckpointError(f"{file} is damaged: {problem}.")
        if data["format_version"] < 3:  # Replay was then left out by default, and not by choice.
            data["config"].pop("store_buffer_in_checkpoints", None)
        return cls(folder, data)

    @property
    def version(self) -> int:
        return int(self.data["format_version"])

    @property
    def timestep(self) -> int:
        return int(self.data["trainer"]["timestep"])

    @property
    def score(self) -> float:
        """Only a run's own checkpoints have one. Any other ranks last."""
        score = self.data.get("run", {}).get("score")
        return -math.inf if score is None else float(score)

    @property
    def branch(self) -> int:
        """A run that is resumed from an older checkpoint begins a new one."""
        return int(self.data.get("run", {}).get("branch", 0))

    @property
    def is_untrained(self) -> bool:
        return not any(policy["num_updates"] for policy in self.data["policies"].values())

    def say_if_untrained(self) -> None:
        if self.is_untrained:
            source = self.data["config"].get("initial_weights")
            logging.getLogger("rlcore").warning(
                "%s was saved at step %d, before the first update: its policy is %s.",
                *(self.folder, self.timestep, f"still that of {source}" if source else "untrained"),
            )

    @property
    def policy_ids(self) -> list[str]:
        return list(self.data["policies"])

    def of(self, policy_id: str | None) -> "Checkpoint":
        """One policy's view of it, with that policy's algorithm and settings."""
        policies = self.data["policies"]
        trained = [key for key, saved in policies.items() if not saved.get("frozen")]
        key = pick_policy(policies, policy_id, trained)
        own = {
            name: policies[key][name] for name in ("algorithm", "config") if name in policies[key]
        }
        return Checkpoint(self.folder, self.data | own, key)

    def spaces(self) -> PolicySpaces:
        with damage_reported(self.folder):
            saved = self.data["policies"][self.policy_id or self.policy_ids[0]]["spaces"]
            spaces = decode(saved, self.arrays("spaces"), Unavailable)
            return PolicySpaces(
                spaces["observation"], spaces["action"], 1, spaces.get("central", 0)
            )

    def arrays(self, part: str) -> Weights:
        is_own = self.policy_id and part in ("weights", "learner")
        place = self.policy_ids.index(str(self.policy_id)) if is_own else 0
        entry = self.data["files"].get(part_name(part, place))
        if entry is None:
            return {}
        if not _ARRAY_FILE.fullmatch(entry["name"]):
            raise CheckpointError(f"{self.folder / MANIFEST} is damaged: it lists {entry!r}.")
        advice = " Use an earlier checkpoint."
        return read_arrays(self.folder / entry["name"], entry["crc32"], advice)


def checkpoint_folders(path: Path) -> list[Path]:
    """Every whole checkpoint in a run folder, or in its `checkpoints` folder.

    A checkpoint that was saved on its own becomes a run folder when it is resumed.
    """
    patterns = [MANIFEST] if (path / MANIFEST).exists() else [f"*/{MANIFEST}"]
    patterns.append(f"checkpoints/*/{MANIFEST}")
    return sorted(file.parent for pattern in patterns for file in path.glob(pattern))


def automatic_checkpoints(path: Path) -> list[Checkpoint]:
    """Those that a run wrote itself and that can be read, the latest first."""
    found = []
    for folder in checkpoint_folders(path):
        with suppress(CheckpointError):
            found.append(Checkpoint.read(folder))
    return sorted((x for x in found if "run" in x.data), key=lambda x: -x.data["saved_at"])


def names_best(path: Path) -> bool:
    """Whether it is a run folder's `best`. A real folder of that name is itself."""
    if path.name != BEST or path.exists():
        return False
    return (path.parent / SEEDS).exists() or bool(automatic_checkpoints(path.parent))


def _iteration(folder: Path) -> float:
    """What an automatic checkpoint's name says."""
    digits = folder.name.partition("-")[0]
    return int(digits) if digits.isdecimal() and folder.parent.name == "checkpoints" else math.inf


def open_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """The checkpoint at `path`, or a run folder's latest, or with `/best` its best."""
    folder = Path(path).expanduser()
    if folder.name == MANIFEST:
        return Checkpoint.read(folder.parent)
    if wants_best := names_best(folder):
        folder = folder.parent
    if not folder.exists():
        raise CheckpointError(f"{folder} does not exist. Give a run folder or a checkpoint in it.")
    if (folder / SEEDS).exists():
        one = min(folder.glob("seed-*"), default=folder / "seed-0") / (BEST * wants_best)
        raise CheckpointError(
            f"{folder} holds several seeds. Name one, as in {one}. `rlcore compare` ranks them."
            + plugin_hint("command", "compare")
        )
    if wants_best:
        best = max(automatic_checkpoints(folder), key=lambda each: each.score)
        if best.score == -math.inf:
            unscored = "No checkpoint in %s has a score, so this is its latest."
            logging.getLogger("rlcore").warning(unscored, folder)
        return best
    checkpoints, unreadable = [], {}
    for each in checkpoint_folders(folder):
        try:
            checkpoints.append(Checkpoint.read(each))
        except CheckpointError as error:
            unreadable[each] = error
    # Names follow the iterations. Passing over a later one would lose progress in silence.
    for each, cause in unreadable.items():
        if not any(_iteration(each) < _iteration(x.folder) < math.inf for x in checkpoints):
            raise cause
    if not checkpoints:
        raise CheckpointError(f"{folder} holds no checkpoint. Give a run folder, or one in it.")
    checkpoints.sort(key=lambda each: each.data["saved_at"], reverse=True)
    # An earlier state that the user saved into a run's folder does not turn the run back.
    reached = next((each.timestep for each in checkpoints if "run" in each.data), 0)
    return next(each for each in checkpoints if each.timestep >= reached)

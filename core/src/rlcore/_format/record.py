"""starts.jsonl: what a run was started or resumed with, apart from its settings."""

import platform
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rlcore._base.secrecy import is_secret_name, scrubbed
from rlcore._format.results import to_json

STARTS = "starts.jsonl"


def _packages() -> dict[str, str]:
    """From the folders' names, which takes a hundredth of the time of reading their metadata."""
    found = (x.stem.partition("-") for entry in sys.path for x in Path(entry).glob("*.dist-info"))
    return dict(sorted({name: version for name, _, version in reversed(list(found))}.items()))


def _git() -> dict[str, Any] | None:
    """Of the current folder. Files that git does not track, such as runs, leave it clean."""
    command = "git -c core.fsmonitor=false describe --always --dirty --abbrev=64 --exclude=*"
    with suppress(OSError, subprocess.SubprocessError):
        text = subprocess.run(command.split(), capture_output=True, check=True, timeout=10).stdout
        commit, _, dirty = text.decode().strip().partition("-")
        return {"commit": commit, "dirty": bool(dirty)}
    return None


def _command() -> list[str]:
    return [
        "***" if before.startswith("-") and is_secret_name(before) else scrubbed(argument)
        for before, argument in zip(["", *sys.argv], sys.argv, strict=False)
    ]


def note_start(folder: Path, timestep: int) -> None:
    start = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "timesteps_total": timestep,
        "command": _command(),
        "git": _git(),
        "python": platform.python_version(),
        "platform": f"{sys.platform} {platform.machine()}",
        "packages": _packages(),
    }
    with (folder / STARTS).open("a", encoding="utf-8") as file:
        file.write(f"{to_json(start)}\n")

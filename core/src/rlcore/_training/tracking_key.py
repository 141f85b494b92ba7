"""tracking.json: which of a tracker's runs a run folder writes into.

It goes along when the folder is copied, so it also says where it was written.
"""

import hashlib
import json
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcore._base.files import replace_text

_FILE = "tracking.json"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _record(folder: Path, key: str) -> dict[str, Any]:
    about = folder.stat()
    disk = _digest(platform.node(), about.st_dev)
    return {"key": key, "path": str(folder.resolve()), "disk": disk, "inode": about.st_ino}


def _stored(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError, KeyError):
        found = json.loads((folder / _FILE).read_bytes())
        return {name: type(x)(found[name]) for name, x in _record(folder, "").items()}
    return {}


def key_of(folder: Path, saved: str) -> str:
    """The folder's own key, or a new one if it is a copy. With no record, it is the `saved` one."""
    if not (then := _stored(folder)):
        return saved
    key: str = then["key"]
    now = _record(folder, key)
    if then["path"] == now["path"] or then["inode"] == now["inode"]:
        return key
    # A move within a disk keeps the inode. One between disks leaves nothing behind.
    is_copy = then["disk"] == now["disk"] or _stored(Path(then["path"])).get("key") == key
    return _digest(now) if is_copy else key


def write_key(folder: Path, key: str) -> None:
    with suppress(OSError):  # The results are written next, and report a full disk.
        replace_text(folder / _FILE, json.dumps(_record(folder, key)) + "\n")

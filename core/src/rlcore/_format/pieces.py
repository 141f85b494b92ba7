"""An optimizer's pieces on disk: the folder `replay`, with a file for each and a list of them.

New pieces are written first, the list is renamed into place, and only then are old pieces removed.
The folder therefore holds the old set or the new one, whenever the process dies.
"""

import errno
import json
import logging
import os
import re
import secrets
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from safetensors import SafetensorError

from rlcore._base.errors import CheckpointError
from rlcore._base.files import flush, replace_text
from rlcore._base.types import Weights
from rlcore._format.checkpoint import Checkpoint, read_arrays, write_arrays
from rlcore.interfaces.optimizer import Piece

REPLAY = "replay"
_LIST, _PARTIAL = "pieces.json", ".piece.partial"
_FILE = re.compile(r"([0-9a-f]{16})-([0-9a-f]{8})\.safetensors")
"""A piece's name and its checksum."""
_log = logging.getLogger("rlcore")


def _files(folder: Path) -> dict[str, str]:
    """By the piece's name. Whatever else is there is the user's."""
    found = map(_FILE.fullmatch, os.listdir(folder) if folder.is_dir() else ())
    return {match[1]: match[0] for match in found if match}


def _read(folder: Path, file: str) -> Weights:
    try:
        if not (match := _FILE.fullmatch(file)):
            raise CheckpointError(f"{folder / _LIST} is damaged: it lists {file!r}.")
        return read_arrays(folder / file, int(match[2], 16))
    except CheckpointError as error:
        _log.warning("%s The run goes on without that part of replay.", error)
        return {}


class PieceStore:
    """Reads and writes one trainer's pieces."""

    def __init__(self) -> None:
        self.key = secrets.token_hex(8)
        """Checkpoints hold it too, so that none takes the replay of another run."""
        self._latest: Path | None = None
        self._has_failed = False

    def read(self, checkpoint: Checkpoint) -> list[Piece]:
        """Those beside the checkpoint, or else in the run folder that holds it."""
        self.key = checkpoint.data["trainer"].get("replay_key", self.key)
        own = checkpoint.folder.resolve()
        for folder in (parent / REPLAY for parent in [own, *own.parents][:3]):
            with suppress(OSError, ValueError, LookupError, TypeError):
                listed = json.loads((folder / _LIST).read_bytes())
                if listed["key"] == self.key:
                    self._latest = folder
                    return [
                        Piece(file[:16], about, 0, partial(_read, folder, file))
                        for file, about in listed["pieces"].items()
                    ]
        return []

    def write(self, parent: Path, pieces: Sequence[Piece], spare: int) -> None:
        """Leave `spare` bytes of the disk free. A failure is reported, and changes nothing."""
        folder = parent.resolve() / REPLAY
        if not pieces and folder != self._latest:
            return
        kept: dict[str, object] = {}
        try:
            kept = dict.fromkeys((files := _files(folder)).values())
            folder.mkdir(exist_ok=True)
            self._add(folder, files, [x for x in pieces if x.name not in files], spare)
            listed = {files[x.name]: x.about for x in pieces if x.name in files}
            replace_text(folder / _LIST, json.dumps({"key": self.key, "pieces": listed}))
            kept, self._latest, self._has_failed = listed, folder, False
            with suppress(OSError):  # Windows and some mounts cannot flush a folder.
                flush(folder)
        except (OSError, SafetensorError) as error:
            if not self._has_failed:
                what = "The weights are saved, but replay could not be written to"
                _log.warning("%s %s: %s. A resume gets what is there.", what, folder, error)
            self._has_failed = True
        with suppress(OSError):
            for file in {_PARTIAL, *_files(folder).values()} - kept.keys():
                (folder / file).unlink(missing_ok=True)

    def _add(self, folder: Path, files: dict[str, str], new: list[Piece], spare: int) -> None:
        """A piece that the last save has in another folder is linked, and takes no more room."""
        source = self._latest or folder
        known = _files(source) if source != folder else {}
        for name in known.keys() & {piece.name for piece in new}:
            with suppress(OSError):
                os.link(source / known[name], folder / known[name])
                files[name] = known[name]
        new = [piece for piece in new if piece.name not in files]
        if new and sum(piece.size for piece in new) + spare > shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        for piece in new:
            if arrays := piece.read():
                checksum = write_arrays(folder / _PARTIAL, arrays)
                files[piece.name] = f"{piece.name}-{checksum:08x}.safetensors"
                (folder / _PARTIAL).replace(folder / files[piece.name])

"""From the `input` setting to the files, datasets and arrays that it means."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from rlcore import ConfigError
from rlcore_bc.datasets.chunks import Chunks, Reader
from rlcore_bc.datasets.columns import Placer, listing
from rlcore_bc.datasets.formats import minari
from rlcore_bc.datasets.formats.jsonl import read_json_lines
from rlcore_bc.datasets.formats.memory import read_arrays
from rlcore_bc.datasets.formats.npz import read_npz
from rlcore_bc.datasets.formats.table import read_table
from rlcore_bc.datasets.formats.text import ARCHIVE_ERRORS, Text, open_text, open_zip

_TEXT_READERS: dict[str, Callable[[Text, Placer], Chunks]] = {
    ".json": read_json_lines,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".csv": read_table,
    ".tsv": read_table,
}
_FORMATS = ".json, .jsonl, .ndjson, .csv and .tsv (also as .gz or in a .zip), .npz and Minari"


@dataclass(frozen=True)
class Part:
    """One file, Minari dataset or set of arrays."""

    label: str
    read: Reader
    size: int = 1
    """Bytes on disk, to weigh progress by."""
    spaces: minari.SpacePair | None = None
    """What its metadata states."""


def find_parts(source: Any, note: Callable[[str], None]) -> list[Part]:
    """`note` is told about the files in a folder or an archive that are passed over."""
    several = isinstance(source, list | tuple)
    if several and not source:
        raise ConfigError("input is an empty list.")
    parts: list[Part] = []
    for index, item in enumerate(source if several else [source]):
        label = f"input[{index}]" if several else "input"
        if isinstance(item, str | os.PathLike):
            parts += _named(os.fspath(item), note)
        elif isinstance(item, Mapping) or hasattr(item, "columns"):
            parts.append(Part(label, partial(read_arrays, dict(item.items()), label)))
        elif hasattr(item, "episode_indices"):
            episodes = [int(number) for number in item.episode_indices]
            parts.append(_minari_part(Path(item.storage.data_path).absolute(), episodes))
        else:
            raise ConfigError(
                f"{label} must be a path, a Minari dataset or its id, or a dict of arrays, "
                f"not {type(item).__name__}."
            )
    return parts


def anchored(name: str) -> str:
    """A relative path or pattern that matches something here, made absolute."""
    if name and not os.path.isabs(name):
        if os.path.exists(name):
            return os.path.abspath(name)
        if next(glob.iglob(name, recursive=True), None):
            return os.path.join(glob.escape(os.getcwd()), name)
    return name


def _named(name: str, note: Callable[[str], None]) -> list[Part]:
    # Workers may run in another folder, so they get absolute paths.
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if not name.strip():
        raise ConfigError("input is an empty path.")
    if os.path.isfile(path):
        folder = minari.data_folder(path)
        return [_minari_part(folder)] if folder else _file_parts(path, note)
    if os.path.isdir(path):
        return _collect([path], f"The folder {path}", note)
    if matches := glob.glob(os.path.expanduser(name), recursive=True):
        found = sorted((Path(os.path.abspath(match)) for match in matches), key=_natural)
        return _collect(found, f"The pattern {name}", note)
    if stored := minari.folder_of_id(name):
        if folder := minari.data_folder(stored):
            return [_minari_part(folder.absolute())]
        raise ConfigError(
            f"input {name!r} is neither a path nor a Minari dataset in {stored.parent}. "
            f"To fetch a published one: minari download {name}"
        )
    raise ConfigError(f"input: no file or folder matches {path}.")


def _collect(paths: list[Path], what: str, note: Callable[[str], None]) -> list[Part]:
    parts: list[Part] = []
    others: list[str] = []
    seen: set[Path] = set()
    for path in paths:
        for found in _walk(path, seen):
            if found.is_dir():
                parts.append(_minari_part(found))
            elif _suffix(found.name) in (*_TEXT_READERS, ".npz", ".zip"):
                parts += _file_parts(found, note)
            else:
                others.append(found.name)
    if not parts:
        holds = f"holds only {listing(others, 10)}" if others else "is empty"
        raise ConfigError(f"{what} {holds}. The formats that are read: {_FORMATS}.")
    if others:
        note(f"{what} also holds {listing(others, 10)}: passed over, not in a format that is read.")
    return parts


def _walk(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Each file and Minari data folder once, however many links or matches lead to it."""
    try:
        dataset = minari.data_folder(path)
        real = (dataset or path).resolve()
        if real in seen:
            return
        seen.add(real)
        if dataset:
            seen.update(inside.resolve() for inside in dataset.rglob("*"))
            yield dataset
        elif path.is_dir():
            for child in sorted(path.iterdir(), key=_natural):
                if not _is_hidden(child.name):
                    yield from _walk(child, seen)
        else:
            yield path
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read ({error.strerror}).") from None


def _natural(name: Path | str) -> str:
    """A sort key that puts `run-2` before `run-10`."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), str(name))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "namespace_metadata.json")


def _suffix(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def _minari_part(folder: Path, episodes: list[int] | None = None) -> Part:
    spaces = minari.stated_spaces(folder)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return Part(str(folder), partial(minari.read_minari, folder, spaces, episodes), size, spaces)


def _file_parts(path: Path, note: Callable[[str], None]) -> list[Part]:
    if not path.is_file():
        raise ConfigError(f"{path}: is a broken link, or not a plain file.")
    suffix, size = _suffix(path.name), path.stat().st_size
    if suffix == ".npz":
        return [Part(str(path), partial(read_npz, path), size)]
    if suffix == ".zip":
        return [Part(str(path), partial(_read_zip, path, _members(path, note)), size)]
    if suffix not in (*_TEXT_READERS, ".txt"):
        raise ConfigError(f"{path}: is not in a format that is read: {_FORMATS}.")
    return [Part(str(path), partial(_read_text, path), size)]


def _members(path: Path, note: Callable[[str], None]) -> list[str]:
    with open_zip(path) as archive:
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir()
            and not any(map(_is_hidden, PurePosixPath(member.filename).parts))
        ]
    texts = [name for name in names if PurePosixPath(name.lower()).suffix in _TEXT_READERS]
    others = listing(sorted(set(names) - set(texts)), 10)
    if not texts:
        raise ConfigError(
            f"{path}: holds no JSON Lines or CSV file, but {others or 'nothing'}. Unpack it first."
        )
    if len(set(texts)) < len(texts):
        raise ConfigError(f"{path}: holds two files of one name. Unpack it first.")
    if others:
        note(f"{path} also holds {others}: passed over, not JSON Lines or CSV.")
    return sorted(texts, key=_natural)


def _read_text(path: Path, placer: Placer) -> Chunks:
    try:
        file = path.open("rb")
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read ({error.strerror}).") from None
    with file:
        text = open_text(file, path.stat().st_size, str(path))
        yield from _TEXT_READERS.get(_suffix(path.name), read_table)(text, placer)


def _read_zip(path: Path, members: list[str], placer: Placer) -> Chunks:
    with open_zip(path) as archive:
        for index, name in enumerate(members):
            try:
                file = archive.open(name)
            except (*ARCHIVE_ERRORS, KeyError) as error:
                raise ConfigError(f"{path}/{name}: cannot be unpacked ({error}).") from None
            with file:
                text = open_text(file, archive.getinfo(name).file_size, f"{path}/{name}")
                overall = partial(_overall, text, index, len(members))
                yield from _TEXT_READERS[_suffix(name)](
                    Text(text.label, text.lines, overall), placer
                )


def _overall(text: Text, index: int, count: int) -> float:
    return (index + text.progress()) / count

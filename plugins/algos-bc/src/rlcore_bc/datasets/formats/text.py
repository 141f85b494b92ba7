"""The lines of a text file, whatever its encoding, line ends and compression."""

import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rlcore import ConfigError
from rlcore.api import text_encoding
from rlcore_bc.datasets.limits import MAX_LINE_CHARACTERS, MIB, check_expansion

# zipfile raises RuntimeError for a password and for a compression method that it lacks.
ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

_BLOCK = 1 << 16


@dataclass(frozen=True)
class Text:
    label: str
    lines: Iterator[tuple[int, str]]
    """The lines that are not blank, each with its number."""
    progress: Callable[[], float]


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(path)
    except (*ARCHIVE_ERRORS, ValueError) as error:
        raise ConfigError(f"{path}: is cut off, damaged or not an archive ({error}).") from None
    try:
        unpacked = sum(member.file_size for member in archive.infolist())
        check_expansion(unpacked, path.stat().st_size, str(path))
    except ConfigError:
        archive.close()
        raise
    return archive


def open_text(file: IO[bytes], size: int, label: str) -> Text:
    """`file` is a plain or gzipped text of `size` bytes, and stays the caller's to close."""
    return Text(label, _lines(file, label), lambda: file.tell() / max(1, size))


def _lines(file: IO[bytes], label: str) -> Iterator[tuple[int, str]]:
    number = 1
    pending: list[str] = []
    length = 0
    try:
        for block in _blocks(file, label):
            end = block.find("\n")
            length += len(block) if end < 0 else end
            if length > MAX_LINE_CHARACTERS:
                raise ConfigError(
                    f"{label}, line {number}: longer than the limit of "
                    f"{MAX_LINE_CHARACTERS // MIB} MiB. Save the data in shorter lines."
                )
            if end < 0:
                pending.append(block)
                continue
            last = block.rfind("\n")
            whole = "".join([*pending, block[:last]])
            pending, length = [block[last + 1 :]], len(block) - last - 1
            if not whole.isspace():
                for offset, line in enumerate(whole.split("\n")):
                    if line and not line.isspace():
                        yield number + offset, line
            number += block.count("\n")
    except ARCHIVE_ERRORS as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"{label}, line {number}: is cut off or damaged ({error}).") from None
    # DOS tools end a file with Ctrl-Z.
    if (line := "".join(pending).removesuffix("\x1a")).strip():
        yield number, line


def _blocks(file: IO[bytes], label: str) -> Iterator[str]:
    """Decoded text in which every line end is one line feed."""
    zipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream = gzip.GzipFile(fileobj=file, mode="rb") if zipped else file
    sample = data = stream.read(_BLOCK)
    while len(data) == _BLOCK and sample[-1:] >= b"\x80":  # It must not end inside a character.
        sample = sample[:-4]
    # Odd bytes stay apart as \xe9, and are refused only where a number belongs.
    characters = codecs.getincrementaldecoder(text_encoding(sample))("backslashreplace")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    unpacked = 0
    while data:
        unpacked += len(data)
        check_expansion(unpacked, file.tell(), label)
        yield decoder.decode(data)
        data = stream.read(_BLOCK)
    yield decoder.decode(b"", final=True)

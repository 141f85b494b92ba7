"""Read users' text, and write files whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlcore._base.errors import ConfigError, explained

_CODECS = "utf_8 utf_16 utf_16_le utf_16_be utf_32 utf_32_le utf_32_be cp1252".split()


def text_encoding(sample: bytes) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252: the codec for a file that starts with `sample`."""
    from charset_normalizer import from_bytes

    # It judges by how much text looks like prose, which rows of numbers do not. A header does.
    best = from_bytes(sample, steps=1, chunk_size=48, threshold=100, cp_isolation=_CODECS).best()
    return "utf_8_sig" if best is None or best.encoding == "utf_8" else best.encoding


@contextmanager
def output_file(path: Path, *suffixes: str) -> Iterator[Path]:
    """Give an empty file to write, which takes the place of `path` only if all goes well."""
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise ConfigError(f"Cannot write {path}: it is a folder.")
    partial = path.absolute().with_name(f".partial-{os.getpid()}{path.suffix.lower()}")
    with explained(ConfigError, f"Cannot write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    try:
        yield partial
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_text(file: Path, text: str) -> None:
    """Write a file so that a reader, or a crash, sees all of the old text or all of the new."""
    partial = file.with_name(f".{file.name}.partial")
    try:
        partial.write_text(text, encoding="utf-8", newline="")
        flush(partial)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)

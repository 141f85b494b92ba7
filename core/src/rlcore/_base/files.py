"""Read users' text, and write files whole."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlcore._base.errors import ConfigError, explained

_WIDE = ["utf_32", "utf_16", "utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be"]


def text_encoding(sample: bytes) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252: the codec for a file that starts with `sample`.

    Of text in single bytes, the first line that is not ASCII decides. Odd bytes further down then
    cannot spoil a header.
    """
    from charset_normalizer import from_bytes

    candidates = _WIDE
    if b"\0" not in sample[:100]:
        candidates, sample = ["utf_8", "cp1252"], re.match(rb"[\0-\x7f]*[^\r\n]*", sample)[0]  # type: ignore[index]
    found = from_bytes(sample, cp_isolation=candidates, threshold=100, preemptive_behaviour=False)
    # Most UTF-8 is also valid Windows-1252, but not the other way round.
    best = None if "utf_8" in [x.encoding for x in found] else found.best()
    return "utf_8_sig" if best is None or best.encoding == "ascii" else best.encoding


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

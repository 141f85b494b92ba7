"""The file that a command writes for its user."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlcore._errors import ConfigError


@contextmanager
def output_file(path: Path, *suffixes: str) -> Iterator[Path]:
    """Give an empty file to write, which takes the place of `path` only if all goes well."""
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise ConfigError(f"Cannot write {path}: it is a folder.")
    partial = path.absolute().with_name(f".partial-{os.getpid()}{path.suffix.lower()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

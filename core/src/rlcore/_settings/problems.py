"""Gather the mistakes in a run's description, so that one error lists them all."""

from collections.abc import Iterator
from contextlib import contextmanager

from rlcore._errors import ConfigError

_PARTS = "_parts"
"""Where an error that lists several keeps them. A subclass would show its name in tracebacks."""


class Problems:
    def __init__(self) -> None:
        self._found: dict[str, ConfigError] = {}

    def add(self, message: str) -> None:
        self._found.setdefault(message, ConfigError(message))

    @contextmanager
    def noted(self) -> Iterator[None]:
        """A `ConfigError` ends the block and joins the list."""
        try:
            yield
        except ConfigError as error:
            for part in getattr(error, _PARTS, [error]):
                self._found.setdefault(str(part), part)

    def refuse(self) -> None:
        """Raise what was found, if anything was."""
        parts = list(self._found.values())
        if len(parts) == 1:
            raise parts[0]
        if parts:
            lines = "".join(f"\n  - {part}" for part in parts)
            several = ConfigError(f"The settings have {len(parts)} problems:{lines}")
            setattr(several, _PARTS, parts)
            raise several

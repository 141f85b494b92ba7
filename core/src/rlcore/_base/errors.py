"""The errors that a user can fix."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Error(Exception):
    """Base of every error that a user can fix."""


class ConfigError(Error, ValueError):
    """A mistake in the call, the settings or a file. The command line exits with 2."""


class CheckpointError(ConfigError):
    """A checkpoint or run folder that cannot be opened."""


class RunError(Error, RuntimeError):
    """A failure while running. The command line exits with 1."""


class EnvError(RunError):
    """An environment broke the Gymnasium contract."""


class NonFiniteError(RunError):
    """A loss or gradient was NaN or infinite. The weights are as they were before it."""


class WorkerError(RunError):
    """A remote actor kept failing. The message holds the first cause."""


class Terminated(SystemExit):
    """SIGTERM arrived."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest choice, or "" when none is near."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""


_PARTS = "_parts"
"""Where an error that lists several keeps them. A subclass would show its name in tracebacks."""


class Problems:
    """Gathers the mistakes in a run's description, so that one error lists them all."""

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


@contextmanager
def explained(kind: type[Error], what: str, advice: str = "") -> Iterator[None]:
    """Turn an `OSError` into a message that says `what` failed, and why."""
    try:
        yield
    except OSError as error:
        raise kind(f"{what}: {error.strerror}. {advice}".strip()) from None

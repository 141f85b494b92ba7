"""The errors that a user can fix."""

import itertools
import re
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
    """Return " Did you mean ...?" for the choice that `word` is likely a misspelling of, or ""."""
    by_letters, typed = {_letters(choice): choice for choice in choices}, _letters(word)
    # In reverse, so that of an environment's versions the latest comes first.
    for slips, near in itertools.product(range(3), sorted(by_letters, reverse=True)):
        if slips <= _most_slips(typed, near) and _is_within(typed, near, slips):
            return f" Did you mean {by_letters[near]!r}?"
    return ""


def _letters(name: str) -> str:
    return re.sub(r"[-_./ ]", "", name.lower())


def _most_slips(a: str, b: str) -> int:
    """Short names, such as TD3 and TD7, differ by a letter on purpose."""
    length = max(len(a), len(b))
    if a[:1] == b[:1] and length >= (5 if a[-1:] == b[-1:] else 10):
        return 2
    return int(length > 3 or set(a) == set(b))


def _is_within(a: str, b: str, slips: int) -> bool:
    """A slip adds, drops or changes a letter, or swaps two."""
    while a and a[:1] == b[:1]:
        a, b = a[1:], b[1:]
    mended = (a[1:], b), (a, b[1:]), (a[1:], b[1:]), (a[1::-1] + a[2:], b)
    return a == b or (slips > 0 and any(_is_within(*pair, slips - 1) for pair in mended))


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

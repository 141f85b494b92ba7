"""What launchers and comparisons print: figures, progress at a readable pace, next commands."""

import math
import shlex
import time
from collections.abc import Iterable
from pathlib import Path


def number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


class Pace:
    """Each of several runs is shown at most once in so many seconds."""

    def __init__(self, seconds: float = 3.0) -> None:
        self._seconds, self._shown_at = seconds, dict[str, float]()

    def is_due(self, run: str) -> bool:
        if is_due := time.monotonic() - self._shown_at.get(run, -math.inf) >= self._seconds:
            self._shown_at[run] = time.monotonic()
        return is_due


def typed(folder: Path, trust: bool = False) -> str:
    """A name that starts with a dash would be read as a flag."""
    return shlex.quote("./" * str(folder).startswith("-") + str(folder)) + " --trust" * trust


def say_next(first: Iterable[str], folder: Path) -> None:
    commands = [*first, f"plot {typed(folder)} --out curve.png"]
    print("Next:", *(f"  rlcore {command}" for command in commands), sep="\n", flush=True)

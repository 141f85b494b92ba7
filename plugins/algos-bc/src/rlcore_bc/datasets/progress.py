"""What a read tells the user. It goes to standard error, which `--json` leaves free."""

import sys
import time

_FIRST_AFTER_S = 2.0
_EVERY_S = 5.0


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Progress:
    """A line every few seconds, and none for a short read. Lines also suit logs and workers."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._due = time.monotonic() + _FIRST_AFTER_S

    def update(self, fraction: float, steps: int) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _EVERY_S
            tell(f"{self._title}: {fraction:.0%}, {steps:,} steps")

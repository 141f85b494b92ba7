"""Turn Ctrl-C and SIGTERM into a request to stop, so that a run can save first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from rlcore._base.errors import Terminated
from rlcore._base.process import handling

_GRACE_S = 5.0


class Interruption:
    """The first signal calls `request`. A second one, or a step that drags on, raises at once."""

    def __init__(self, request: Callable[[], None]) -> None:
        self._request = request
        self.error: BaseException | None = None
        """What to raise once the run is saved."""
        self._timer: threading.Timer | None = None
        self._deferring = False

    @contextmanager
    def watching(self) -> Iterator[Self]:
        with handling((signal.SIGINT, signal.SIGTERM), self._handle):
            try:
                yield self
            finally:
                if self._timer:
                    self._timer.cancel()
                    self._timer.join()

    def _handle(self, number: int, _: object) -> None:
        if self.error is None:
            self.error = KeyboardInterrupt() if number == signal.SIGINT else Terminated()
            self._request()
            if hasattr(signal, "pthread_kill"):
                again = threading.get_ident(), number
                self._timer = threading.Timer(_GRACE_S, signal.pthread_kill, again)
                self._timer.start()
        elif not self._deferring:
            raise self.error

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """No signal breaks into this."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False

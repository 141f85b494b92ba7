"""Turn Ctrl-C and SIGTERM into a request to stop, so that a run can save first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from rlcore._base.errors import Terminated

_GRACE_S = 5.0


class Interruption:
    """The first signal calls `request`. A second one, or a step that drags on, raises at once."""

    def __init__(self, request: Callable[[], None]) -> None:
        self._request = request
        self.error: BaseException | None = None
        """What to raise once the run is saved."""
        self._previous: dict[int, Any] = {}
        self._timer: threading.Timer | None = None
        self._deferring = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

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

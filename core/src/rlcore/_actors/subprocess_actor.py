"""An object in a plain child process, for a simulator that allows one instance a process."""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from rlcore._actors.shipping import import_path, ship
from rlcore._base.errors import WorkerError

_BOOT = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve()"
)


class Subprocess:
    def __init__(self, build: Callable[[], Any], code: Iterable[Any]) -> None:
        """Wait until the object is built, however long that takes."""
        import cloudpickle

        shipped = ship(cloudpickle, build, code, same_files=True)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the parent's to handle.
        )
        self._hung = False
        try:
            self._exchange(import_path(), shipped)
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *args: Any, limit: float = math.inf) -> Any:
        """A process that takes over `limit` seconds has hung, and is ended."""
        # A timer, because Windows cannot wait on a pipe with a time-out.
        watchdog = threading.Timer(min(limit, threading.TIMEOUT_MAX), self._end_as_hung)
        watchdog.start()
        try:
            return self._exchange((method, args))
        finally:
            watchdog.cancel()

    def _exchange(self, *messages: Any) -> Any:
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            for message in messages:
                pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
            ok, result = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = self._process.wait()
            cause = "hung: no step within sample_timeout_s" if self._hung else f"died ({status})"
            raise WorkerError(f"The environment's process {cause}.") from None
        if not ok:
            raise result
        return result

    def _end_as_hung(self) -> None:
        self._hung = True
        # Its whole session, since a simulator that it forked would hold the pipe open.
        if hasattr(os, "killpg"):
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired, BrokenPipeError):
            self._process.communicate(timeout=10)
        self._process.kill()
        self._process.wait()


def _attempt(work: Callable[[], Any]) -> bytes:
    """The pickled answer: `(True, result)` or `(False, exception)`."""
    import cloudpickle

    try:
        return pickle.dumps((True, work()))
    except Exception as error:
        text = traceback.format_exc()
        error.add_note(f"It was raised in the environment's process:\n{text}")
        try:
            answer: bytes = cloudpickle.dumps((False, error))
            pickle.loads(answer)
        except Exception:
            return pickle.dumps((False, WorkerError(text)))
        return answer


def serve() -> None:
    """Build the object, and answer calls until the parent closes the pipe or dies."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the environment prints must not reach the pipe.
    shipped = pickle.load(sys.stdin.buffer)
    held: Any = None

    def build() -> None:
        nonlocal held
        held = pickle.loads(shipped)()

    work: Callable[[], Any] = build
    with suppress(EOFError, BrokenPipeError):
        while True:
            answers.write(_attempt(work))
            answers.flush()
            method, args = pickle.load(sys.stdin.buffer)
            work = partial(getattr(held, method), *args)
    if held:
        held.close()

"""An object in a plain child process, for a simulator that allows one instance a process."""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from rlcore._errors import WorkerError
from rlcore._remote.shipping import import_path, ship

_BOOT = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve()"
)


class Subprocess:
    def __init__(self, build: Callable[[], Any], code: Iterable[Any]) -> None:
        import cloudpickle

        shipped = ship(cloudpickle, build, code, same_files=True)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the parent's to handle.
        )
        self._send(import_path())
        self._send(shipped)

    def _send(self, message: Any) -> None:
        assert self._process.stdin is not None
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()

    def call(self, method: str, *args: Any) -> Any:
        assert self._process.stdout is not None
        try:
            self._send((method, args))
            ok, result = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise WorkerError(f"The evaluation process died ({self._process.wait()}).") from None
        if not ok:
            raise result
        return result

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired, BrokenPipeError):
            self._process.communicate(timeout=10)
        self._process.kill()
        self._process.wait()


def serve() -> None:
    """Answer calls until the parent closes the pipe or dies."""
    import cloudpickle

    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the environment prints must not reach the pipe.
    shipped, held = pickle.load(sys.stdin.buffer), None
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, args = pickle.load(sys.stdin.buffer)
            try:
                held = held or pickle.loads(shipped)()
                answer = pickle.dumps((True, getattr(held, method)(*args)))
            except Exception as error:
                text = traceback.format_exc()
                error.add_note(f"It was raised in the evaluation process:\n{text}")
                try:
                    pickle.loads(answer := cloudpickle.dumps((False, error)))
                except Exception:
                    answer = pickle.dumps((False, WorkerError(text)))
            answers.write(answer)
            answers.flush()
    if held:
        held.close()

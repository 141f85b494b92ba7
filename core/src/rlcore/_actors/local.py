"""Actors that need no Ray: in this process, or in a child of it."""

import logging
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import cloudpickle

from rlcore._actors.host import BUILD, NO_GPU, raised_on
from rlcore._actors.shipping import import_path, ship
from rlcore._base.errors import WorkerError
from rlcore.interfaces.actors import Actor, ActorSpec

_BOOT = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from rlcore._actors.host import serve; serve()"
)


def kill_group(pid: int) -> None:
    """With all that it has started, where the system has groups and it leads one."""
    with suppress(OSError):
        getattr(os, "killpg", os.kill)(pid, getattr(signal, "SIGKILL", signal.SIGTERM))


class LocalActor(Actor):
    """Its calls run when they are polled, so a debugger or profiler sees them. Errors propagate."""

    def __init__(self, spec: ActorSpec) -> None:
        self.spec = spec
        self._calls: deque[tuple[str, tuple[Any, ...], Any, int]] = deque()
        self._launch()

    def _launch(self) -> None:
        self._held = self.spec.build(0)

    def _invoke(self, method: str, args: Any, allowance: float) -> Any:
        return getattr(self._held, method)(*args)

    @property
    def pending(self) -> int:
        return len(self._calls)

    def send(self, method: str, *args: Any, then: Any = None, by_reference: int = 0) -> None:
        self._calls.append((method, args, then, by_reference))

    def call(self, method: str, *args: Any, allowance: float = math.inf) -> Any:
        self.run_pending()
        return self._invoke(method, args, allowance)

    def run_pending(self) -> bool:
        count = len(self._calls)
        for _ in range(count):
            if self._calls:
                method, args, then, by_reference = self._calls.popleft()
                result = self._invoke(method, args, 0)
                if then:
                    then(*result) if by_reference else then(result)
        return count > 0

    def close(self) -> None:
        self._calls.clear()
        getattr(self._held, "close", lambda: None)()


class ChildActor(LocalActor):
    """For a simulator that allows one instance a process. It is supervised as one on Ray is."""

    def __init__(self, spec: ActorSpec, code: Sequence[Any], restarts: int, limit: float) -> None:
        self._shipped = ship(cloudpickle, spec.build, code, same_files=True)
        self._restarts, self._limit = restarts, limit
        super().__init__(spec)

    def _launch(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | NO_GPU | {"OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the parent's to handle. Windows needs the flag.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._exchange(math.inf, import_path(), (BUILD, self._shipped, self.generation))

    def _invoke(self, method: str, args: Any, allowance: float) -> Any:
        for restarts in range(self._restarts, -1, -1):
            if not self.ready:
                self.generation += 1
                self._launch()
            try:
                return self._exchange(self._limit + allowance, (method, *args))
            except WorkerError as error:
                if not restarts:
                    raise
                logging.getLogger("rlcore").warning("%s It is being replaced.", error)
        return None

    def _exchange(self, limit: float, *messages: Any) -> Any:
        """Whatever goes wrong, the process ends, and the next call starts another."""
        process: Any = self._process
        # A timer, because Windows cannot wait on a pipe with a time-out.
        watchdog = threading.Timer(min(limit, threading.TIMEOUT_MAX), self._kill)
        self.ready, began = False, monotonic()
        try:
            watchdog.start()
            data = b"".join(map(pickle.dumps, messages))
            with suppress(OSError):  # It is dead, as reading shows. Windows says EINVAL, not EPIPE.
                process.stdin.write(data)
                process.stdin.flush()
            self.ready, result = pickle.load(process.stdout)
        except (EOFError, pickle.UnpicklingError):
            hung, status = monotonic() - began >= limit, process.wait()
            cause = "hung: no step within sample_timeout_s" if hung else f"died ({status})"
            raise WorkerError(f"The environment's process {cause}.") from None
        finally:
            watchdog.cancel()
            if not self.ready:
                self.close()
        if not self.ready:
            raise raised_on(self.spec.name, *result)
        return result

    def _kill(self) -> None:
        # Its whole session, since a simulator that it forked would hold the pipe open.
        kill_group(self._process.pid)

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired, OSError, ValueError):
            self._process.communicate(timeout=10)
        self._process.kill()
        self._process.wait()

"""Runs in processes side by side, which save when they are interrupted or orphaned."""

import ctypes
import json
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any
from unittest.mock import patch

import rlcore
from rlcore import ConfigError, Error, RunError
from rlcore.tools import Launch, print_traceback, to_json, usable_cores

_HAS_SIGNALS = sys.platform != "win32"
"""On Windows, a signal to another process kills it before it can save."""


def _end_when_asked(asks: Any) -> None:
    """The parent sends a message for each Ctrl-C, and its death closes the pipe."""
    with suppress(EOFError, OSError):
        while True:
            asks.recv()
            signal.raise_signal(signal.SIGTERM)
    # Only `kill` breaks into the main thread's waits.
    os.kill(os.getpid(), signal.SIGTERM) if _HAS_SIGNALS else signal.raise_signal(signal.SIGTERM)


def _leave_ctrl_c_to_parent() -> None:
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, True)
    else:
        os.setpgrp()


def _train_one(launch: Launch, pipe: Any, asks: Any) -> None:
    def tell(*message: Any) -> None:
        with suppress(OSError):  # Without a parent it still has to save.
            pipe.send(message)

    _leave_ctrl_c_to_parent()
    threading.Thread(target=_end_when_asked, args=(asks,), daemon=True).start()
    try:
        launch.run_quietly(
            lambda progress: tell("started", progress),
            lambda result: tell("result", json.loads(to_json(result))),
        )
        tell("ended", None)
    except Error as error:
        tell("ended", (ConfigError if isinstance(error, ConfigError) else RunError)(str(error)))
    except Exception as error:
        print_traceback(error)
        tell("ended", RunError("".join(traceback.format_exception_only(error)).strip()))
    finally:
        rlcore.shutdown()


def _ask_to_end(process: Any, asks: Any) -> None:
    with suppress(OSError):  # It has ended.
        process.terminate() if _HAS_SIGNALS else asks.send(None)


class Pool:
    """It runs so many launches at a time, and yields `(seed, kind, ...)` for what each tells."""

    def __init__(self, launches: Mapping[int, Launch], width: int) -> None:
        self._waiting, self._width = dict(launches), width
        self._running: dict[Any, tuple[int, Any, Any]] = {}
        self.signal: int | None = None

    def interrupt(self, number: int, _: object = None) -> None:
        self.signal = self.signal or number
        self._waiting.clear()
        for _, process, asks in self._running.values():
            _ask_to_end(process, asks)

    def _start(self, seed: int, launch: Launch) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe(duplex=False)
        heard, asks = context.Pipe(duplex=False)
        process = context.Process(target=_train_one, args=(launch, theirs, heard))
        threads = max(usable_cores() // self._width, 1)
        with theirs, heard, patch.dict(os.environ, OMP_NUM_THREADS=str(threads)):
            process.start()
        self._running[ours] = seed, process, asks
        if self.signal:
            _ask_to_end(process, asks)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        ended = set()
        while self._waiting or self._running:
            for seed in list(self._waiting)[: self._width - len(self._running)]:
                if launch := self._waiting.pop(seed, None):
                    self._start(seed, launch)
            try:
                ready = wait(list(self._running), 1)
            except InterruptedError:  # By Ctrl-C, on Windows.
                continue
            for pipe, (seed, process, asks) in list(self._running.items()):
                # A simulator that it forked may hold the pipe open.
                if pipe not in ready and process.is_alive():
                    continue
                with suppress(EOFError, OSError):
                    if pipe.poll():
                        message = pipe.recv()
                        ended |= {seed} if message[0] == "ended" else set()
                        yield seed, *message
                        continue
                del self._running[pipe]
                process.join()
                asks.close()
                if seed not in ended and not self.signal:
                    yield seed, "ended", RunError(f"Its process died ({process.exitcode}).")

    def close(self) -> None:
        for pipe, (_, process, asks) in self._running.items():
            pipe.close()
            _ask_to_end(process, asks)
        for _, process, _ in self._running.values():
            process.join()

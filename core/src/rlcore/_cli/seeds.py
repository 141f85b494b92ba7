"""`rlcore train --seeds`: one run for each seed, in processes side by side, in one folder."""

import ctypes
import json
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from rlcore._actors import runtime
from rlcore._base.errors import CheckpointError, ConfigError, Error, RunError, Terminated
from rlcore._base.files import replace_text
from rlcore._base.machine import usable_cores
from rlcore._base.process import handling, variable
from rlcore._cli import next_steps, reports
from rlcore._cli.seeds_progress import SeedsProgress
from rlcore._config.files import read_mapping
from rlcore._format.checkpoint import SEEDS, checkpoint_folders
from rlcore._format.results import plain
from rlcore._training.resources import resource_request
from rlcore._training.run import Plan, Run, planned
from rlcore._training.run_folder import RunFolder, new_run_path

_ORPHANS_END_S = 20
"""The seeds of a command that was killed may still be saving."""
_HAS_SIGNALS = sys.platform != "win32"
"""On Windows, a signal to another process kills it before it can save."""


def seed_folders(folder: Path) -> dict[int, Path]:
    """By seed, the runs of a folder that `--seeds` wrote. Any other has none."""
    if not (folder / SEEDS).is_file():
        return {}
    seeds = read_mapping(folder / SEEDS).get("seeds")
    if not isinstance(seeds, list) or not seeds or not all(type(x) is int for x in seeds):
        raise CheckpointError(f"{folder / SEEDS} is damaged: it must list the seeds.")
    return {seed: folder / f"seed-{seed}" for seed in seeds}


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


def _train_one(plan: Plan, address: str | None, pipe: Any, asks: Any) -> None:
    def tell(*message: Any) -> None:
        with suppress(OSError):  # Without a parent it still has to save.
            pipe.send(message)

    _leave_ctrl_c_to_parent()
    threading.Thread(target=_end_when_asked, args=(asks,), daemon=True).start()
    reports.shorten_warnings()
    try:
        if address:
            runtime.init(address=address)
        with Run(plan) as run:
            tell("started", run.followed(), run.needs_trust)
            run.train(lambda result: tell("result", plain(result)))
        tell("ended", None)
    except Error as error:
        tell("ended", (ConfigError if isinstance(error, ConfigError) else RunError)(str(error)))
    except Exception as error:
        reports.print_traceback(error)
        tell("ended", RunError("".join(traceback.format_exception_only(error)).strip()))
    finally:
        runtime.shutdown()


def _ask_to_end(process: Any, asks: Any) -> None:
    with suppress(OSError):  # It has ended.
        process.terminate() if _HAS_SIGNALS else asks.send(None)


class _Pool:
    """It runs so many plans at a time, and yields `(seed, kind, ...)` for what each tells."""

    def __init__(self, plans: Mapping[int, Plan], width: int, address: str | None) -> None:
        self._waiting, self._width, self._address = dict(plans), width, address
        self._running: dict[Any, tuple[int, Any, Any]] = {}
        self.signal: int | None = None

    def interrupt(self, number: int, _: object = None) -> None:
        self.signal = self.signal or number
        self._waiting.clear()
        for _, process, asks in self._running.values():
            _ask_to_end(process, asks)

    def _start(self, seed: int, plan: Plan) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe(duplex=False)
        heard, asks = context.Pipe(duplex=False)
        process = context.Process(target=_train_one, args=(plan, self._address, theirs, heard))
        threads = max(usable_cores() // self._width, 1)
        with theirs, heard, variable("OMP_NUM_THREADS", str(threads)):
            process.start()
        self._running[ours] = seed, process, asks
        if self.signal:
            _ask_to_end(process, asks)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        ended = set()
        while self._waiting or self._running:
            for seed in list(self._waiting)[: self._width - len(self._running)]:
                if plan := self._waiting.pop(seed, None):
                    self._start(seed, plan)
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


def _plans(plan: Plan, folders: Mapping[int, Path]) -> dict[int, Plan]:
    return {
        seed: replace(plan, layers=[*plan.layers, {"seed": seed}], out=folder)
        for seed, folder in folders.items()
    }


def run_seeds(plan: Plan, count: int | None, address: str | None, emit: Any) -> None:
    """`count` may add to the seeds of a folder that is resumed."""
    known = seed_folders(plan.out) if plan.out and plan.resume else {}
    model = next((folder for folder in known.values() if checkpoint_folders(folder)), None)
    if plan.algorithm is None and model is None:
        raise CheckpointError(f"No seed in {plan.out} has a checkpoint. Start it again.")
    algorithm, settings, _ = planned(plan, model)
    stop = plan.stop or (model and RunFolder(model).saved_stop())
    first = min(known) if known else settings.seed or 0
    seeds: Sequence[int] = sorted({*known, *range(first, first + (count or 0))})
    cores = resource_request(algorithm, settings).required_resources["CPU"]
    width = min(max(int(usable_cores() // (1 if address else cores)), 1), len(seeds))
    if not stop and width < len(seeds):
        raise ConfigError(
            f"{width} of the {len(seeds)} seeds fit at a time, and without a stop they would never "
            "make room for the others. Give one, as in --stop timesteps_total=100000."
        )
    is_new, path = plan.out is None, plan.out or new_run_path(algorithm.name, settings.env)
    with RunFolder(path, is_new=is_new) as folder:
        if not known:
            folder.refuse_if_used()
        replace_text(path / SEEDS, json.dumps({"seeds": seeds}) + "\n")
        name = plan.algorithm and algorithm.name
        # A seed that had not started takes its settings from `model`, which had.
        plan = replace(plan, algorithm=name, resume=True, like=model, patience=_ORPHANS_END_S)
        pool = _Pool(_plans(plan, seed_folders(path)), width, address)
        title = f"{algorithm.name}: {len(seeds)} seeds, {width} at a time, in {path}"
        try:
            with (
                handling((signal.SIGINT, signal.SIGTERM), pool.interrupt),
                SeedsProgress(title, seeds, emit) as progress,
            ):
                for message in pool:
                    progress.take(*message)
        finally:
            pool.close()
            if not (has_run := any(map(checkpoint_folders, seed_folders(path).values()))):
                (path / SEEDS).unlink()
    failures = progress.failures
    if has_run:
        next_steps.say_seeds_ended(path, progress.needs_trust, bool(pool.signal or failures))
    sys.stdout.flush()
    if pool.signal:
        raise KeyboardInterrupt() if pool.signal == signal.SIGINT else Terminated()
    if failures:
        by_cause: dict[str, list[str]] = {}
        for seed, error in sorted(failures.items()):
            by_cause.setdefault(str(error), []).append(str(seed))
        lines = "".join(f"\n  - seed {', '.join(x)}: {cause}" for cause, x in by_cause.items())
        mistake = sum(isinstance(x, ConfigError) for x in failures.values()) == len(seeds)
        kind = ConfigError if mistake else RunError
        raise kind(f"{len(failures)} of {len(seeds)} seeds failed:{lines}")

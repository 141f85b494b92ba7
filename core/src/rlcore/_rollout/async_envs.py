"""`vectorization_mode: async`: each environment in a process of Gymnasium's `AsyncVectorEnv`."""

import faulthandler
import math
import multiprocessing
import os
import signal
import sys
import threading
from dataclasses import replace
from functools import partial
from importlib.machinery import ModuleSpec
from multiprocessing.connection import wait
from time import monotonic, sleep
from typing import Any
from unittest.mock import patch

import cloudpickle
from gymnasium import Env, spaces
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from rlcore._actors.host import BUILD, answer, raised_on
from rlcore._actors.local import kill_group
from rlcore._actors.shipping import call_shipped, ship
from rlcore._base.errors import ConfigError, WorkerError
from rlcore._base.machine import PROCESS_BYTES, check_memory
from rlcore._base.process import GlobalStreams, variable
from rlcore._envs.batches import EnvBatch, SeparateEnvs
from rlcore._envs.factory import EnvFactory, other_kind
from rlcore._envs.layers import Elsewhere, with_mask_in_info
from rlcore._envs.wrappers import warn_of_statistics
from rlcore.interfaces.source import SourceContext

_GRACE_S, _STARTING = 5.0, threading.Lock()


class _Held:
    def __init__(self, env: EnvFactory, worker: int, count: int, seed: int, index: int) -> None:
        # Ctrl-C is the parent's to handle, and what a simulator starts must end with it.
        os.setsid() if hasattr(os, "setsid") else signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        threading.Thread(target=self._follow_parent, daemon=True).start()
        multiprocessing.current_process().daemon = False  # It may have children of its own.
        GlobalStreams(seed + index).__enter__()
        self._env = made = env.first(count, worker, index=index)
        if isinstance(made, VectorEnv) or other_kind(made):
            self.close()
            raise ConfigError(
                f"vectorization_mode async takes single Gymnasium environments, and {env.name} "
                f"makes a {type(made).__name__}. Remove it, and raise num_workers instead."
            )
        warn_of_statistics(None if index else made, env.name)
        self._stepped = with_mask_in_info(made)

    def _follow_parent(self) -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        sleep(_GRACE_S)
        kill_group(os.getpid())

    def apply(self, shipped: bytes) -> Any:
        return cloudpickle.dumps(call_shipped(shipped, self._env))

    def reset(self, seed: int) -> Any:
        GlobalStreams(seed).__enter__()
        return cloudpickle.dumps(self._stepped.reset(seed=seed))

    def step(self, action: Any, ended: bool) -> Any:
        env = self._stepped
        return cloudpickle.dumps(SeparateEnvs._restart(env) if ended else env.step(action))

    def close(self) -> None:
        getattr(vars(self).pop("_env", None), "close", lambda: None)()


class _Shell(Env[Any, Any]):
    """What the vector holds. It makes one in the parent too, where no simulator may be."""

    observation_space = action_space = spaces.Discrete(1)
    _is_child = False

    def serve(self, calls: dict[int, bytes], limit: float) -> Any:
        # Only this ends an orphan that hangs while it holds the interpreter's lock.
        faulthandler.dump_traceback_later(min(limit, 1e6) + _GRACE_S, file=2, exit=True)
        self._is_child, call = True, calls.get(os.getpid())
        found = call and answer(cloudpickle, *cloudpickle.loads(call))
        faulthandler.cancel_dump_traceback_later()
        return found

    def close(self) -> None:
        if self._is_child:
            faulthandler.dump_traceback_later(_GRACE_S, file=2, exit=True)
            answer(cloudpickle, "close")
            if isinstance(sys.exception(), OSError):  # The pipe broke, so the parent is gone.
                kill_group(os.getpid())


class AsyncEnvs(SeparateEnvs):
    """Steps travel as the vector's calls: its own `step` casts observations and infos unchecked."""

    def __init__(self, context: SourceContext, count: int) -> None:
        env, worker = replace(context.env, native=False), context.worker_index
        check_memory(count * PROCESS_BYTES, f"{count:,} processes", "num_envs_per_worker")
        code = [getattr(env.target, "entry_point", env.target), env.config]
        code += [wrapper.target for wrapper in env.wrappers]
        build = ship(cloudpickle, partial(_Held, env, worker, count, context.seed), code, True)
        self.label, self._is_asked = env.label(worker), False
        self._error = ChildProcessError if worker else WorkerError  # The first replaces a worker.
        self._limit = context.settings.sample_timeout_s or math.inf
        # A fork would copy a framework's locks. Under this name, a spawn does not rerun the script.
        unrun = patch.object(sys.modules["__main__"], "__spec__", ModuleSpec("__main__", None))
        with _STARTING, unrun, variable("OMP_NUM_THREADS", os.getenv("OMP_NUM_THREADS", "1")):
            self._vector = AsyncVectorEnv([_Shell] * count, shared_memory=False, context="spawn")
        self._processes: list[Any] = self._vector.processes
        try:
            self._call({index: (BUILD, build, index) for index in range(count)}, math.inf)
            self.envs = [Elsewhere(partial(self._apply, index)) for index in range(count)]
            pair = self.envs[0].observation_space, self.envs[0].action_space
            EnvBatch.__init__(self, count, *pair, self.label, env.observation_keys)
            if env.order:
                self.arrange(*env.order)
        except BaseException:
            self._end()
            raise

    def _reset_each(self, seed: int) -> list[Any]:
        return self._call({index: ("reset", seed + index) for index in range(self.num_envs)})

    def _step_each(self, actions: Any) -> list[Any]:
        return self._call({i: ("step", x, self._ended[i]) for i, x in enumerate(actions)})

    def _apply(self, index: int, fn: Any) -> Any:
        return self._call({index: ("apply", ship(cloudpickle, fn, [fn], same_files=True))})[0]

    def _call(self, calls: dict[int, Any], limit: float = 0) -> list[Any]:
        limit = limit or self._limit
        by_pid = {self._processes[i].pid: cloudpickle.dumps(x) for i, x in calls.items()}
        if self._vector.closed:
            raise self._error(f"{self.label} has lost its processes. Restore the run to go on.")
        try:
            if self._is_asked:  # The caller was interrupted.
                self._answers(limit)
            self._is_asked = True
            self._vector.call_async("serve", by_pid, limit)
            answers = self._answers(limit)
        except (OSError, EOFError, multiprocessing.TimeoutError):
            raise self._error(f"{self.label}: {self._loss()}.") from None
        for index in (i for i in calls if not answers[i][0]):
            raise raised_on(f"environment process {index}", *answers[index][1])
        return [answers[i][1] and cloudpickle.loads(answers[i][1]) for i in calls]

    def _answers(self, limit: float) -> tuple[Any, ...]:
        deadline = monotonic() + limit
        for pipe, process in zip(self._vector.parent_pipes, self._processes, strict=True):
            # What a dead process has forked may hold its pipe open.
            while not pipe.poll(0.1) and process.is_alive() and monotonic() < deadline:
                pass
        answers, self._is_asked = self._vector.call_wait(0), False
        return answers

    def _loss(self) -> str:
        ended = wait([x.sentinel for x in self._processes], 1)
        dead = {i: x for i, x in enumerate(self._processes) if x.sentinel in ended or x.exitcode}
        hung = [i for i, pipe in enumerate(self._vector.parent_pipes) if not pipe.poll()]
        self._end()
        causes = [f"process {i} died ({x.exitcode})" for i, x in dead.items()]
        return ", ".join(causes or [f"process {i} hung for sample_timeout_s" for i in hung])

    def _end(self) -> None:
        """The vector's own `close` would wait for ever for a process that hangs."""
        processes, deadline = [] if self._vector.closed else self._processes, monotonic() + _GRACE_S
        self._vector.closed = True
        for process in processes:
            process.terminate()
        for process in processes:
            process.join(max(deadline - monotonic(), 0))
            kill_group(process.pid)
            process.kill()
            process.join()

    def close(self) -> None:
        try:
            if not self._is_asked and all(x.is_alive() for x in self._processes):
                self._call(dict.fromkeys(range(self.num_envs), ("close",)))
        finally:
            self._end()

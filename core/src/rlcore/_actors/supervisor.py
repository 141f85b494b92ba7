"""One trainer's actors, local and remote. Ray is imported only for the first remote one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from rlcore._actors import runtime
from rlcore._actors.local import ChildActor, LocalActor
from rlcore._actors.shipping import call_shipped
from rlcore._base.errors import RunError
from rlcore._base.machine import PROCESS_BYTES, check_memory
from rlcore._base.timers import Timers
from rlcore._settings.base import Settings
from rlcore.interfaces.actors import Actor, Actors, ActorSpec

if TYPE_CHECKING:
    from rlcore._actors.ray_actors import RayActors


class Supervisor(Actors):
    def __init__(
        self, settings: Settings, code: Sequence[Any], timers: Timers, planned: Sequence[ActorSpec]
    ) -> None:
        """`code` is what other processes need, and may be the user's own.

        The `planned` remote actors size a private Ray, and must fit into any other.
        """
        self._settings, self._code, self._timers, self._planned = settings, code, timers, planned
        timeout = settings.sample_timeout_s or math.inf
        self.budget = min(timeout / 4, 2.0)
        """Seconds after which a remote actor breaks off long work to show that it is alive."""
        self._limit = timeout + self.budget
        """Seconds without an answer after which it has hung."""
        self._stopped = False
        self._local: list[LocalActor] = []
        self.actors: list[Actor] = []
        self._ray: RayActors | None = None
        self._free_gpus: Callable[[], object] | None = None

    @property
    def restarts(self) -> int:
        return sum(actor.generation for actor in self.actors)

    def check_running(self) -> None:
        if self._stopped:
            raise RunError("This trainer has been stopped. Build or restore another.")
        if self._ray:
            self._ray.check_running()

    def _remote(self, starting: Sequence[ActorSpec] = ()) -> RayActors:
        self.check_running()
        if self._ray is None:
            specs = self._planned or starting
            if runtime.stays_here():
                levers = f"num_workers. {self._settings.smaller_run}".strip(" .")
                check_memory(len(specs) * PROCESS_BYTES, f"{len(specs):,} actors", levers)
            runtime.init(max(math.ceil(sum(spec.num_cpus for spec in specs)), 1))
            from rlcore._actors.placement import check_capacity, reserve_learner_gpus
            from rlcore._actors.ray_actors import RayActors

            check_capacity(specs)
            settings = self._settings
            gpus = 0 if settings.fake_gpus else settings.learner_gpus
            self._free_gpus = reserve_learner_gpus(gpus, specs)
            self._ray = RayActors(settings, self._code, self._limit)
        return self._ray

    def start(self, specs: Sequence[ActorSpec]) -> list[Actor]:
        """Build the actors, and wait until all are ready."""
        remote = [spec for spec in specs if spec.remote]
        started = iter(self._remote(remote).start(remote, self.poll) if remote else ())
        actors: list[Actor] = []
        for spec in specs:
            if not spec.remote:
                self._local.append(LocalActor(spec))
            actors.append(next(started) if spec.remote else self._local[-1])
        self.actors += actors
        return actors

    def start_child(self, spec: ActorSpec) -> ChildActor:
        """An actor in a child process, which ends with the others if not before."""
        child = ChildActor(spec, self._code, self._settings.max_worker_restarts, self._limit)
        self._local.append(child)
        return child

    def poll(self, timeout: float) -> None:
        self.check_running()
        for actor in self._local:
            if actor.run_pending():
                timeout = 0
        if self._ray:
            with self._timers.stage("wait"):
                self._ray.poll(timeout)

    def call_all(
        self, calls: Sequence[tuple[Actor, str, Any]], allowance: float, timeout: float = math.inf
    ) -> list[Any]:
        """Run `(actor, method, args)` calls, each as `Actor.call` does; on Ray, side by side.

        After `timeout` seconds in all, give up with a `WorkerError`.
        """
        if not calls[0][0].spec.remote:
            return [actor.call(name, *args, allowance=allowance) for actor, name, args in calls]
        return self._remote().call_all(calls, allowance, timeout)

    def share(self, value: Any) -> Any:
        return self._remote().share(value) if self._ray else value

    def portable(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """A user's function in a form that any node can call."""
        return partial(call_shipped, self._remote().ship(fn))

    def stop(self) -> None:
        self._stopped = True
        local, self._local = self._local, []
        free_gpus, self._free_gpus = self._free_gpus, None
        with ExitStack() as stack:
            if free_gpus and runtime.is_running():
                stack.callback(free_gpus)
            for actor in local:
                stack.callback(actor.close)
            if self._ray:
                stack.callback(self._ray.stop, self._ray.actors)

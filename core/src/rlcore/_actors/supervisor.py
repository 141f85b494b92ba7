"""One trainer's actors, local and remote. Ray is imported only for the first remote one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from rlcore._actors import runtime
from rlcore._actors.local_actor import LocalActor
from rlcore._actors.shipping import Parcel
from rlcore._base.errors import RunError
from rlcore._base.machine import PROCESS_BYTES, check_memory
from rlcore._plugins import host
from rlcore.interfaces.actors import Actor, Actors, ActorSpec

if TYPE_CHECKING:
    from rlcore._actors.ray_actors import RayActors
    from rlcore._base.timers import Timers
    from rlcore._rollout.spec import Blueprint


class Supervisor(Actors):
    def __init__(self, blueprint: Blueprint, timers: Timers, planned: Sequence[ActorSpec]) -> None:
        """The `planned` remote actors size a private Ray, and must fit into any other."""
        self._blueprint, self._timers, self._planned = blueprint, timers, planned
        timeout = blueprint.settings.sample_timeout_s or math.inf
        self.budget = min(timeout / 4, 2.0)
        """Seconds after which a remote actor breaks off long work to show that it is alive."""
        self.limit = timeout + self.budget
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
                levers = f"num_workers. {self._blueprint.settings.smaller_run}".strip(" .")
                check_memory(len(specs) * PROCESS_BYTES, f"{len(specs):,} actors", levers)
            runtime.init(max(math.ceil(sum(spec.num_cpus for spec in specs)), 1))
            from rlcore._actors.placement import check_capacity, reserve_learner_gpus
            from rlcore._actors.ray_actors import RayActors

            check_capacity(specs)
            settings = self._blueprint.settings
            gpus = 0 if settings.fake_gpus else settings.learner_gpus
            self._free_gpus = reserve_learner_gpus(gpus, specs)
            code = self._blueprint.users_code()
            restarts = settings.max_worker_restarts
            self._ray = RayActors(self._packages(), code, restarts, self.limit)
        return self._ray

    def _packages(self) -> tuple[dict[str, str], set[str]]:
        """The versions of the plugins that workers may import, and those that a node may lack."""
        modules = [str(getattr(item, "__module__", "")) for item in self._blueprint.users_code()]
        tops = {"rlcore", *(module.partition(".")[0] for module in modules)}
        plugins = host.installed_plugins()
        needed = {plugin.name for plugin in plugins if plugin.module.partition(".")[0] in tops}
        backend = self._blueprint.backend
        optional = {str(backend and backend.plugin)} - needed
        return {p.name: p.version for p in plugins if p.name in needed | optional}, optional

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
        """Run `(remote actor, method, args)` calls side by side, each as `Actor.call` does.

        After `timeout` seconds in all, give up with a `WorkerError`.
        """
        return self._remote().call_all(calls, allowance, timeout)

    def share(self, value: Any) -> Any:
        return self._remote().share(value) if self._ray else value

    def portable(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """A user's function in a form that any node can call."""
        return Parcel(self._remote().ship(fn, fn))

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

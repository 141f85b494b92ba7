"""All of a trainer's Ray actors, polled together."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic, sleep
from typing import Any

import ray

from rlcore._actors import placement, runtime
from rlcore._actors.ray_actor import Call, RayActor
from rlcore._actors.shipping import ship
from rlcore._base.errors import ConfigError, RunError, WorkerError
from rlcore._plugins import host
from rlcore._settings.base import Settings
from rlcore.interfaces.actors import ActorSpec

_log = logging.getLogger("rlcore")
_CHECK_FREE_AFTER_S = 18
_PLACEMENT_LIMIT_S = 600
_STOP_TIMEOUT_S = 15


class RayActors:
    def __init__(self, settings: Settings, code: Sequence[Any], limit: float) -> None:
        """An actor that takes over `limit` seconds to answer has hung."""
        self._code, self._limit, self.max_restarts = code, limit, settings.max_worker_restarts
        self.actors: list[RayActor] = []
        modules = [str(getattr(item, "__module__", "")) for item in code]
        tops = {"rlcore", *(module.partition(".")[0] for module in modules)}
        plugins = host.installed_plugins()
        needed = {plugin.name for plugin in plugins if plugin.module.partition(".")[0] in tops}
        backend = host.find("backend", str(settings.framework))
        self.optional = {str(backend and backend.plugin)} - needed
        self.packages = {p.name: p.version for p in plugins if p.name in needed | self.optional}
        """The versions of the plugins that workers may import. A node may lack the `optional`."""

    def check_running(self) -> None:
        """Without this, Ray would start itself again, and not privately."""
        if not runtime.is_running():
            raise RunError("Ray was shut down under this trainer. Build or restore another.")

    def ship(self, fn: Callable[..., Any]) -> bytes:
        return ship(ray.cloudpickle, fn, [*self._code, fn], runtime.is_private_ray())

    def share(self, value: Any) -> Any:
        return ray.put(value)

    def start(self, specs: Sequence[ActorSpec], poll: Callable[[float], None]) -> list[RayActor]:
        placement.check_capacity([*(actor.spec for actor in self.actors), *specs])
        started: list[RayActor] = []
        try:
            for spec in specs:
                actor = RayActor(spec, self)
                started.append(actor)
                self.actors.append(actor)
            self._await(started, poll)
        except BaseException:
            self.stop(started)
            raise
        return started

    def _await(self, actors: list[RayActor], poll: Callable[[float], None]) -> None:
        began = checked = monotonic()
        unplaced: list[ActorSpec] = []
        while not all(actor.ready for actor in actors):
            poll(0.5)
            before, unplaced = unplaced, [actor.spec for actor in actors if actor.node_id is None]
            if len(unplaced) != len(before):
                checked = monotonic()
            elif unplaced and monotonic() - checked > _CHECK_FREE_AFTER_S:
                checked = monotonic()
                placement.check_free(unplaced)
                _log.warning("Waiting for Ray to start %s.", ", ".join(s.name for s in unplaced))
                if checked - began > _PLACEMENT_LIMIT_S and not placement.can_grow():
                    raise ConfigError(f"Ray did not start {unplaced[0].name}. See `ray status`.")

    def poll(self, timeout: float) -> None:
        for actor in self.actors:
            actor.check()
        self._receive(timeout)

    def _receive(self, timeout: float) -> None:
        oldest = {actor.calls[0].answer: actor for actor in self.actors if actor.calls}
        if not oldest:
            sleep(min(timeout, 0.01))
            return
        answers = list(oldest)
        arrived = ray.wait(answers, num_returns=len(answers), timeout=0)[0]
        if not arrived and timeout:
            arrived = ray.wait(answers, timeout=timeout)[0]
        now = monotonic()
        late = [actor for answer, actor in oldest.items() if answer not in arrived]
        for actor in late:
            if now - actor.since > self._limit + actor.calls[0].allowance:
                actor.fail(f"It hung: no progress in {now - actor.since:.0f} s (sample_timeout_s).")
            elif actor.node_id is None and now - actor.since > _PLACEMENT_LIMIT_S:
                self._check_survivors(actor)
        for answer in arrived:
            calls = oldest[answer].calls
            if calls and calls[0].answer == answer:
                oldest[answer].finish()

    def _check_survivors(self, waiting: RayActor) -> None:
        role = waiting.spec.role
        if not any(a.node_id for a in self.actors if a.spec.role == role):
            if not placement.can_grow():
                raise WorkerError(
                    f"No {role} is left, and the cluster has had no room for a new one for "
                    f"{_PLACEMENT_LIMIT_S} s. Add nodes, and resume the run."
                )
            waiting.since = monotonic()

    def call_all(
        self, calls: Sequence[tuple[Any, str, Any]], allowance: float, timeout: float = math.inf
    ) -> list[Any]:
        """Wait for one call on each actor. A call that a failure drops goes to the replacement."""
        self.check_running()
        results: dict[int, Any] = {}
        asked: dict[int, tuple[int, Call]] = {}  # By position: the generation, and its call.

        def keep(position: int, value: Any) -> bool:
            results[position] = value
            return value is not None  # None is how unfinished work answers.

        # A call with no limit may be a user's long function, so it is only pointed out.
        began, next_warning = monotonic(), self._limit if allowance == math.inf else math.inf
        try:
            while waiting := [i for i in range(len(calls)) if i not in results]:
                for i in waiting:
                    actor, method, args = calls[i]
                    actor.check()
                    if actor.ready and (i not in asked or asked[i][0] != actor.generation):
                        call = actor.ask(method, args, partial(keep, i), allowance)
                        asked[i] = actor.generation, call
                    elif actor.node_id is None and monotonic() - actor.since > _PLACEMENT_LIMIT_S:
                        raise WorkerError(f"The cluster has no room to replace {actor.spec.name}.")
                if (waited := monotonic() - began) > min(timeout, next_warning):
                    late = ", ".join(calls[i][0].spec.name for i in waiting)
                    if waited > timeout:
                        raise WorkerError(f"No answer from {late} within {timeout:g} s.")
                    _log.warning("Still waiting for %s, after %.0f s.", late, waited)
                    next_warning *= 2
                self._receive(0.5)
        except BaseException:
            # Or a second actor's error would be raised later, out of an unrelated call.
            for i, (_, call) in asked.items():
                calls[i][0].abandon(call)
            raise
        return [results[i] for i in range(len(calls))]

    def stop(self, actors: Sequence[RayActor]) -> None:
        """Let each close what it holds, and then end it."""
        self.actors = [actor for actor in self.actors if actor not in actors]
        try:
            if runtime.is_running():
                closing = [actor.submit("close") for actor in actors if actor.ready]
                if closing:
                    limit = min(self._limit, _STOP_TIMEOUT_S)
                    ray.wait(closing, num_returns=len(closing), timeout=limit)
        finally:
            for actor in actors:
                actor.retire()

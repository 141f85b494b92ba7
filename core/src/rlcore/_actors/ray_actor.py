"""An actor on Ray, which is replaced when it dies, hangs or raises."""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any, Protocol

import ray
from ray.exceptions import ObjectLostError, RayActorError, RayError, RayTaskError

from rlcore._actors import placement, runtime
from rlcore._actors.host import BUILD, raised_on, ray_class
from rlcore._actors.shipping import import_path
from rlcore._base.errors import ConfigError, Error, RunError, WorkerError
from rlcore.interfaces.actors import Actor, ActorSpec

_log = logging.getLogger("rlcore")
_PROBATION = 10
"""Answers that end a row of exceptions. One answer would let a bug that strikes a little way into
every episode restart the actor for ever."""
_CLOSE_TIMEOUT_S = 10
_VERDICT_S = 90


@dataclass(slots=True)
class Call:
    answer: Any
    then: Callable[..., object] | None
    references: Sequence[Any] = ()
    raises: bool = False
    """An exception is the caller's to handle, and no fault of the actor."""
    allowance: float = 0
    """Seconds that it may take beyond `sample_timeout_s`."""
    abandoned: bool = False
    """Its caller has stopped waiting, so its outcome goes to nobody."""


class Group(Protocol):
    """What an actor needs of those that it is polled with."""

    packages: dict[str, str]
    optional: set[str]
    max_restarts: int

    def ship(self, fn: Callable[..., Any]) -> bytes: ...

    def call_all(self, calls: Sequence[tuple[Any, str, Any]], allowance: float) -> list[Any]: ...


class RayActor(Actor):
    def __init__(self, spec: ActorSpec, group: Group) -> None:
        self.spec, self._group = spec, group
        self._shipped = group.ship(spec.build)
        self.failures: list[str] = []
        """The failures in a row so far."""
        self._answers_due = 0
        self._fatal: Error | None = None
        self.calls: deque[Call] = deque()
        self._launch()

    def _launch(self) -> None:
        self.ready = False
        self.node_id: str | None = None
        self.handle = ray_class().options(**placement.options(self.spec)).remote()
        path = import_path() if runtime.is_private_ray() else []
        hello = self.handle.hello.remote(list(self._group.packages), path, self.spec.num_gpus > 0)
        self._open(Call(hello, self._placed, allowance=math.inf))

    def _placed(self, found: tuple[str, int, str, dict[str, str]]) -> None:
        self.node_id, self.pid, self._node, versions = found
        for package, version in self._group.packages.items():
            # Whether a worker needs the backend shows only when it has seen the spaces.
            assumed = version if package in self._group.optional else None
            if versions.get(package, assumed) != version:
                has = f"has {package} {versions[package]}" if package in versions else "lacks it"
                self._fatal = ConfigError(
                    f"The driver has {package} {version}, but the node {self._node} {has}. "
                    "Install the same version on every node."
                )
                raise self._fatal
        built = self.submit(BUILD, self._shipped, self.generation)
        self._open(Call(built, self._built, raises=not self.generation, allowance=math.inf))

    def _built(self, _: None) -> None:
        self.ready = True

    def _open(self, call: Call) -> None:
        if not self.calls:
            self.since = monotonic()
            """When the oldest open call could begin."""
        self.calls.append(call)

    @property
    def pending(self) -> int:
        return len(self.calls)

    def send(self, method: str, *args: Any, then: Any = None, by_reference: int = 0) -> None:
        if self.ready and by_reference:
            call = self.handle.call.options(num_returns=1 + by_reference)
            answer, *references = call.remote(by_reference, method, *args)
            self._open(Call(answer, then, references))
        elif self.ready:
            self._open(Call(self.submit(method, *args), then))

    def submit(self, method: str, *args: Any) -> Any:
        return self.handle.call.remote(0, method, *args)

    def ask(self, method: str, args: Any, then: Callable[[Any], object], allowance: float) -> Call:
        self._open(call := Call(self.submit(method, *args), then, raises=True, allowance=allowance))
        return call

    def abandon(self, call: Call) -> None:
        """From now on the call is only in the way of later ones, so it is timed as they are."""
        if self.calls and call is self.calls[0]:
            self.since = monotonic()
        call.abandoned, call.allowance = True, 0

    def call(self, method: str, *args: Any, allowance: float = math.inf) -> Any:
        return self._group.call_all([(self, method, args)], allowance)[0]

    def check(self) -> None:
        if self._fatal:
            raise self._fatal

    def finish(self) -> None:
        """Hand over the oldest call's answer, which has arrived."""
        call = self.calls.popleft()
        self.since = monotonic()
        try:
            ok, result = ray.get(call.answer)
        except RayError as error:
            # An input that was lost with another actor is no fault of this one.
            lost = isinstance(error, RayTaskError) and isinstance(
                error.cause, ObjectLostError | RayActorError
            )
            if not lost:
                self.fail(f"It died. {error}")
            return
        if call.abandoned:
            return
        if not ok:
            problem = raised_on(self.spec.name, *result)
            if isinstance(problem, ConfigError) and not self.ready and not runtime.is_private_ray():
                problem = ConfigError(f"On the node {self._node}: {problem}")
            if call.raises or isinstance(problem, Error):
                raise problem
            self.fail(result[0], raised=True)
            return
        was_ready = self.ready  # Having started is no progress, though `then` makes it ready.
        progressed = call.then is None or call.then(result, *call.references) is not False
        if was_ready and progressed and self.failures:
            self._answers_due -= 1
            if self._answers_due <= 0:
                self.failures.clear()

    def fail(self, cause: str, *, raised: bool = False) -> None:
        """Replace the actor, or stop the run if it has failed too often in a row."""
        if raised:
            ray.wait([self.submit("close")], timeout=_CLOSE_TIMEOUT_S)
        self._kill()
        name = self.spec.name.capitalize()
        if not raised and self._lost_its_node():
            cause = "Its node was lost."
        else:
            self.failures.append(cause)
            self._answers_due = _PROBATION if raised else 1
        if len(self.failures) > self._group.max_restarts:
            times = "once" if len(self.failures) == 1 else f"{len(self.failures)} times in a row"
            self._fatal = WorkerError(
                f"{name} failed {times}, and max_worker_restarts is {self._group.max_restarts}. "
                f"The first cause:\n{self.failures[0]}"
            )
            raise self._fatal
        _log.warning("%s failed and is being replaced. %s", name, cause.strip())
        self.generation += 1
        self._launch()

    def _lost_its_node(self) -> bool:
        """Ray takes a while to give a node up, so wait for its verdict before ending the run."""
        if self.node_id in (None, ray.get_runtime_context().get_node_id()):
            return False
        deadline = monotonic() + _VERDICT_S * (len(self.failures) >= self._group.max_restarts)
        while self.node_id in (node["NodeID"] for node in placement.live_nodes()):
            if monotonic() >= deadline:
                return False
            sleep(1)
        return True

    def retire(self) -> None:
        """End it for good."""
        self.ready = False
        self._fatal = RunError(f"{self.spec.name.capitalize()} has been stopped.")
        if runtime.is_running():
            self._kill()

    def _kill(self) -> None:
        self.ready = False
        self.calls.clear()
        ray.kill(self.handle)

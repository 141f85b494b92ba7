"""Workers on threads, for environments that wait on a socket or a device. It needs no Ray."""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from rlcore import api


class ThreadActor(api.Actor):
    """Its object is built, called and closed on one thread of its own."""

    def __init__(self, spec: api.ActorSpec) -> None:
        self.spec, self._thread = replace(spec, remote=False), ThreadPoolExecutor(1, spec.name)
        if (built := self._thread.submit(spec.build, 0)).exception():
            self._thread.shutdown()
        self._held: Any = built.result()
        self.calls: deque[tuple[Future[Any], Any, int]] = deque()

    @property
    def pending(self) -> int:
        return len(self.calls)

    def send(self, method: str, *args: Any, then: Any = None, by_reference: int = 0) -> None:
        future = self._thread.submit(getattr(self._held, method), *args)
        self.calls.append((future, then, by_reference))

    def call(self, method: str, *args: Any, allowance: float = math.inf) -> Any:
        return self._thread.submit(getattr(self._held, method), *args).result()

    def close(self) -> None:
        with self._thread:
            self.call("close")


class ThreadWorkerSet(api.RolloutWorkerSet):
    _threads: Sequence[ThreadActor] = ()

    def start_workers(self, specs: Sequence[api.ActorSpec]) -> Sequence[api.Actor]:
        for spec in specs:
            self._threads = [*self._threads, ThreadActor(spec)]
        return self._threads[-len(specs) :]

    def poll(self, timeout: float) -> None:
        oldest = [actor.calls[0][0] for actor in self._threads if actor.calls]
        super().poll(0 if oldest else timeout)
        wait(oldest, timeout, FIRST_COMPLETED)
        for actor in self._threads:
            while actor.calls and actor.calls[0][0].done():
                future, then, by_reference = actor.calls.popleft()
                answer = future.result()  # A worker's error is raised here.
                if then:
                    then(*answer) if by_reference else then(answer)

    def close(self) -> None:
        for actor in self._threads:
            actor.close()

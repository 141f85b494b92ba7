"""An actor in this process."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

from rlcore.interfaces.actors import Actor, ActorSpec


class LocalActor(Actor):
    """Its calls run when they are polled, so a debugger or profiler sees them. Errors propagate."""

    def __init__(self, spec: ActorSpec) -> None:
        self.spec = spec
        self._held = spec.build(0)
        self._calls: deque[tuple[str, tuple[Any, ...], Any, bool]] = deque()

    @property
    def pending(self) -> int:
        return len(self._calls)

    def send(
        self,
        method: str,
        *args: Any,
        then: Callable[..., object] | None = None,
        by_reference: bool = False,
    ) -> None:
        self._calls.append((method, args, then, by_reference))

    def call(self, method: str, *args: Any, allowance: float = math.inf) -> Any:
        self.run_pending()
        return getattr(self._held, method)(*args)

    def run_pending(self) -> bool:
        count = len(self._calls)
        for _ in range(count):
            if self._calls:
                method, args, then, by_reference = self._calls.popleft()
                result = getattr(self._held, method)(*args)
                if then:
                    then(*result) if by_reference else then(result)
        return count > 0

    def close(self) -> None:
        self._calls.clear()
        getattr(self._held, "close", lambda: None)()

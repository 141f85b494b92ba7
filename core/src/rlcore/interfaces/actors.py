"""Actors are objects that answer calls in order, in this process or in one of their own."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ActorSpec:
    """How to build and place an actor."""

    role: str
    """What messages call it, such as "replay shard"."""
    index: int
    build: Callable[[int], object]
    """Makes the object, given how many came before it. Its `close()` is called if it has one."""
    remote: bool = True
    num_cpus: float = 1
    num_gpus: float = 0
    node: str | None = None
    """The address or Ray id of the node that must host it."""

    @property
    def name(self) -> str:
        return f"{self.role} {self.index}"


class Actor(ABC):
    """A remote actor that fails is replaced by a new object, and its open calls are dropped."""

    spec: ActorSpec
    generation: int = 0
    """How many times it has been replaced."""
    ready: bool = True
    """False while a replacement starts. Send it nothing until then."""

    @property
    @abstractmethod
    def pending(self) -> int:
        """How many calls are open."""

    @abstractmethod
    def send(
        self,
        method: str,
        *args: Any,
        then: Callable[..., object] | None = None,
        by_reference: int = 0,
    ) -> None:
        """Start a call. A later `Actors.poll` passes its result to `then`.

        References among `args` arrive as their values. With `by_reference` n, or True for 1, the
        method returns n + 1 values, and `then` gets the first and a reference to each other one.
        Arrays that crossed processes are read-only: copy what you keep. `then` returns False for an
        answer that only shows the actor to be alive, which does not end a row of failures.
        """

    @abstractmethod
    def call(self, method: str, *args: Any, allowance: float = math.inf) -> Any:
        """Wait for a call's result. An exception in the method is raised here.

        A remote actor that takes `allowance` seconds more than `sample_timeout_s` has hung, and
        the call goes to its replacement.
        """


class Actors(ABC):
    """All the actors of one trainer."""

    def start(self, specs: Sequence[ActorSpec]) -> list[Actor]:
        """Build more actors, and wait until they are ready. Only `Optimizer.helpers` reserves."""
        raise NotImplementedError

    @abstractmethod
    def poll(self, timeout: float) -> None:
        """Hand over the results that are in, waiting up to `timeout` for the first."""

    @abstractmethod
    def share(self, value: Any) -> Any:
        """Store a value once, and return a reference to pass to any number of remote calls."""

"""A worker set draws fragments from one local worker or from many remote ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from rlcore._base.types import Columns
    from rlcore._rollout.worker import RolloutWorker
    from rlcore.interfaces.actors import Actor

Result = TypeVar("Result")


class Delivery(NamedTuple):
    """The answer to one request."""

    worker_index: int
    payload: Any
    """The fragment, or what the request's `task` made of it, or a reference to either."""
    steps: int
    num_updates: int
    """How many updates the weights that sampled it had seen."""


class WorkerSet(ABC):
    """Remote workers count from 1. With none, the local worker, 0, answers the requests.

    A worker that dies or hangs is replaced, and its open requests are never answered.
    """

    envs_per_worker: int
    """B, the width of a fragment."""

    @abstractmethod
    def local_worker(self) -> RolloutWorker: ...

    @abstractmethod
    def remote_workers(self) -> list[Actor]: ...

    @abstractmethod
    def add_workers(self, count: int) -> None: ...

    @abstractmethod
    def foreach_worker(
        self, fn: Callable[[RolloutWorker], Result], *, timeout_seconds: float | None = None
    ) -> list[Result]:
        """Call `fn` on the local worker and then on each remote one, with the current weights.

        `fn` may take any time. With `timeout_seconds`, remote workers that have not answered by
        then are named in a `WorkerError`.
        """

    @abstractmethod
    def sync_weights(self) -> None:
        """Publish the policy's weights. Each worker takes them with its next request."""

    @abstractmethod
    def idle(self, depth: int = 1) -> list[int]:
        """The live workers that have fewer than `depth` requests open."""

    @abstractmethod
    def request(
        self,
        worker_index: int,
        *,
        task: Callable[[RolloutWorker, Columns], Any] | None = None,
        refresh: bool = True,
        by_reference: bool = False,
    ) -> None:
        """Ask for one fragment, without waiting.

        `task` runs on the worker, and its result is delivered in the fragment's place. Without
        `refresh` the worker keeps the weights it has. `by_reference` leaves the payload where it
        is, to be passed to another actor.
        """

    @abstractmethod
    def collect(self, timeout: float = 1.0, limit: int | None = None) -> list[Delivery]:
        """Return what has arrived, waiting up to `timeout` for any actor to answer.

        The steps and episodes of what it returns are counted into the run.
        """

    @abstractmethod
    def sample(self) -> list[Columns]:
        """Wait for one fragment from every live worker; return them in worker order."""

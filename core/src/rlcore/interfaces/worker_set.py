"""A worker set draws fragments from one local worker or from many remote ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from rlcore._base.types import Columns
from rlcore.interfaces.actors import Actor
from rlcore.interfaces.policy import DEFAULT_POLICY_ID

Result = TypeVar("Result")


class Delivery(NamedTuple):
    """One policy's share of the answer to a request."""

    worker_index: int
    payload: Any
    """The fragment, or what the request's `task` made of it, or a reference to either."""
    steps: int
    num_updates: int
    """How many updates the weights that sampled it had seen."""


class WorkerSet(ABC):
    """Remote workers count from 1. With none, the local worker, 0, answers the requests.

    A worker that dies or hangs is replaced, and its open requests are never answered. `collect` and
    `sample` refuse a run of several policies.
    """

    envs_per_worker: int
    """B, the width of a fragment."""

    @abstractmethod
    def local_worker(self) -> Any:
        """A `RolloutWorker`, as `foreach_worker` and a request's `task` are given."""

    @abstractmethod
    def remote_workers(self) -> list[Actor]: ...

    @abstractmethod
    def add_workers(self, count: int) -> None: ...

    @abstractmethod
    def foreach_worker(
        self, fn: Callable[[Any], Result], *, timeout_seconds: float | None = None
    ) -> list[Result]:
        """Call `fn` on the local worker and then on each remote one, with the current weights.

        `fn` may take any time. With `timeout_seconds`, remote workers that have not answered by
        then are named in a `WorkerError`.
        """

    @abstractmethod
    def sync_weights(self) -> None:
        """Publish the policies' weights. Each worker takes them with its next request."""

    @abstractmethod
    def idle(self, depth: int = 1) -> list[int]:
        """The live workers that have fewer than `depth` requests open."""

    @abstractmethod
    def request(
        self,
        worker_index: int,
        *,
        task: Callable[[Any, Columns], Any] | None = None,
        refresh: bool = True,
        by_reference: bool = False,
    ) -> None:
        """Ask for one turn of a worker's source, without waiting.

        `task` runs there on each fragment, and its result is delivered in that one's place. Without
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

    def foreach_env(
        self, fn: Callable[[Any], Result], *, unwrapped: bool = True, remember: bool | None = None
    ) -> list[Result]:
        """Call `fn` on every training environment, and return one flat list in the workers' order.

        With `unwrapped` false it gets the outermost wrapper. A vector environment that holds no
        single ones in its process is given once, whole.

        With `remember` it is also called on the environments of evaluation and of later workers.
        That is the default where it returns nothing or sets an attribute.
        """
        raise NotImplementedError

    def collect_by_policy(
        self, timeout: float = 1.0, limit: int | None = None
    ) -> list[tuple[str, Delivery]]:
        """`collect` for any number of policies, with their ids. `limit` counts requests."""
        return [(DEFAULT_POLICY_ID, delivery) for delivery in self.collect(timeout, limit)]

    def sample_by_policy(self) -> list[tuple[str, Columns]]:
        """`sample` for any number of policies, with their ids."""
        return [(DEFAULT_POLICY_ID, fragment) for fragment in self.sample()]

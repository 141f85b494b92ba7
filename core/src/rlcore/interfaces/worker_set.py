"""A worker set draws fragments from one local worker or from many remote ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from rlcore._base.types import Columns
from rlcore.interfaces.actors import Actor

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

    A worker that dies or hangs is replaced, and its open requests are never answered. To have
    another kind, derive it from `RolloutWorkerSet`.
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
    def collect_by_policy(
        self, timeout: float = 1.0, limit: int | None = None
    ) -> list[tuple[str, Delivery]]:
        """Return what has arrived, with its policy's id. Wait up to `timeout` for any actor.

        `limit` counts requests. The steps and episodes of what it returns are counted into the run.
        """

    @abstractmethod
    def sample_by_policy(self) -> list[tuple[str, Columns]]:
        """Wait for one turn of every live worker; return the fragments in worker order."""

    @abstractmethod
    def collect(self, timeout: float = 1.0, limit: int | None = None) -> list[Delivery]:
        """`collect_by_policy` for a run that trains one policy."""

    @abstractmethod
    def sample(self) -> list[Columns]:
        """`sample_by_policy` for a run that trains one policy."""

    @abstractmethod
    def foreach_env(
        self, fn: Callable[[Any], Result], *, unwrapped: bool = True, remember: bool | None = None
    ) -> list[Result]:
        """Call `fn` on every training environment, and return one flat list in the workers' order.

        With `unwrapped` false it gets the outermost wrapper. A vector environment that holds no
        single ones in its process is given once, whole.

        With `remember` it is also called on the environments of evaluation and of later workers.
        That is the default where it returns nothing or sets an attribute.
        """

    @abstractmethod
    def change_level(self) -> None:
        """Say that the task has changed, so that stops on the return wait for new episodes."""

    @abstractmethod
    def count(self, steps: int, episodes: Sequence[Any], notes: Any = None) -> None:
        """Count steps and ended `Episode`s into the run, for a loop that samples by itself."""

    @abstractmethod
    def measure(self, policy_id: str, fragment: Columns) -> None:
        """Let a policy's filters see steps that no worker sampled as they are."""

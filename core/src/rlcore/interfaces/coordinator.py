"""The driver's side of a source: what all workers share, such as a pool of opponents."""

from collections.abc import Mapping
from typing import Any

from rlcore._base.types import Array
from rlcore.interfaces.policy import TrainablePolicy


class Coordinator:
    """A run has one at most. It is made on a worker, so it must pickle until it is started."""

    news: Any = None
    """Sources `receive` it before their next turn, each time that it is another object."""
    may_evaluate = True
    """False where there can be no second source beside the run's own, as for a live system."""

    def start(self, policies: Mapping[str, TrainablePolicy]) -> None:
        """Take the policies that learn."""

    def count(self, notes: Any) -> None:
        """Take the `notes` of one turn of a source."""

    def report(self, result: dict[str, Any]) -> None:
        """Add to an iteration's result.

        `headline` names the figure that views follow and the best checkpoint is chosen by, where
        the mean return will not do.
        """

    def get_state(self) -> tuple[Any, Mapping[str, Array]]:
        """What a checkpoint must hold for it: plain data, and arrays."""
        return None, {}

    def set_state(self, data: Any, arrays: Mapping[str, Array]) -> None:
        """Take what `get_state` gave, after the policies have been restored."""

"""A source is where a worker's fragments come from: environments, or an algorithm's own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gymnasium import Space

    from rlcore._base.types import Columns
    from rlcore._envs.factory import EnvFactory
    from rlcore.interfaces.policy import Policy


@dataclass(frozen=True)
class SourceContext:
    """Which worker a source serves."""

    settings: Any
    env: EnvFactory | None
    worker_index: int
    """0 in the driver; remote workers count from 1."""
    num_workers: int
    seed: int
    """This worker's own. `settings.seed` is the same on all of them."""
    setup: Any = None
    """What `Algorithm.setup` returned."""


class Source(ABC):
    """Built once in every worker that samples."""

    observation_space: Space[Any]
    action_space: Space[Any]
    num_envs: int
    """B, the width of its fragments."""

    @abstractmethod
    def sample(self, policy: Policy, deadline: float) -> Columns | None:
        """Return a fragment: observation columns, `actions`, `valid` and any others.

        A slow source returns None soon after `time.perf_counter()` passes `deadline`, to show
        that it is alive, and carries on at the next call.
        """

    def close(self) -> None:  # noqa: B027
        """Release what it holds."""

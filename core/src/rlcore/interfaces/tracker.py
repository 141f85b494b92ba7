"""A tracker is where results go: a file of the run folder, or a service."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from rlcore._settings.section import Section


@dataclass(frozen=True)
class TrackerContext:
    """The run that a tracker serves."""

    key: str
    """It is the same after a resume or a move. No other run has it, nor a copy of this one."""
    name: str
    settings: Mapping[str, Any]
    """Plain values by dotted key, with the algorithm's name as `run`."""
    options: Any
    """An instance of the tracker's `Options`."""
    folder: Path | None
    iteration: int
    timestep: int
    """Where the run goes on from. Whatever was logged beyond is void."""


class Tracker(ABC):
    """One that `trackers` names is built and called on a thread of its own, so it may be slow.

    If it raises, the run says so and goes on, and the call is made again later. After a
    `ConfigError` it is called no more.
    """

    Options: ClassVar[type[Section]] = Section
    """What its entry in `trackers` may hold."""

    def __init__(self, context: TrackerContext) -> None:
        self.context = context

    @classmethod  # noqa: B027
    def check(cls) -> None:
        """Raise a `ConfigError` before the run starts, as for a package that is missing."""

    @classmethod  # noqa: B027
    def check_options(cls, options: Any) -> None:
        """Raise a `ConfigError` for options that can never succeed. Training waits for this."""

    @abstractmethod
    def log(self, results: Sequence[Mapping[str, Any]]) -> None:
        """Take the results since the last call, as plain data in which NaN is None."""

    def keep(self, checkpoint: Path) -> None:  # noqa: B027
        """Take the folder of the run's best checkpoint, as the run ends."""

    def close(self, failed: bool) -> None:  # noqa: B027
        """The run has stopped. It may be resumed later."""

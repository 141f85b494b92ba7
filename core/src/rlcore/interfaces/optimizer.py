"""An optimizer is the training loop: it moves data between the workers and the policies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from rlcore._base.timers import Timers
from rlcore._base.types import Array
from rlcore._data.spaces import Spaces
from rlcore.interfaces.actors import Actor, Actors, ActorSpec
from rlcore.interfaces.policy import DEFAULT_POLICY_ID, TrainablePolicy
from rlcore.interfaces.worker_set import WorkerSet


@dataclass(frozen=True)
class OptimizerContext:
    """What an optimizer works with."""

    settings: Any
    policy: TrainablePolicy
    """The first of `policies`."""
    workers: WorkerSet
    actors: Actors
    helpers: Sequence[Actor]
    """The running actors that `Optimizer.helpers` asked for."""
    timers: Timers
    setup: Any = None
    """What `Algorithm.setup` returned."""
    policies: Mapping[str, TrainablePolicy] = field(default_factory=dict)


class Piece(NamedTuple):
    """A part of what is too large to write at every save, such as replay. It never changes."""

    name: str
    """`secrets.token_hex(8)`. A folder that has a piece of this name does not read it again."""
    about: Any
    """Plain data that is kept with it."""
    size: int
    """About how many bytes it has. Only saving asks."""
    read: Callable[[], Mapping[str, Array]]
    """Gives its arrays, or none if they are lost."""


class Optimizer(ABC):
    """It runs in the caller's thread, and never asks for more data than it has room for."""

    result_keys: ClassVar[tuple[str, ...]] = ()
    """Top-level keys that `report` adds, so that a stop on one is accepted.

    Where a run plays no episodes, progress lines and plots follow "mean_loss".
    """
    redraws: ClassVar[bool] = False
    """Says that it keeps raw steps for add-ons that use replay, and calls their hooks for it."""

    def __init__(self, context: OptimizerContext) -> None:
        self.settings = context.settings
        self.policy = context.policy
        self.policies = context.policies or {DEFAULT_POLICY_ID: context.policy}
        self.workers = context.workers
        self.timers = context.timers

    @classmethod
    def helpers(cls, settings: Any) -> Sequence[ActorSpec]:
        """The actors that it needs beside the workers. They are placed first."""
        return ()

    @classmethod  # noqa: B027
    def check(cls, settings: Any, spaces: Spaces, helpers: Sequence[Actor]) -> None:
        """Raise `ConfigError` if a policy cannot be trained. Only a few workers have started."""

    @abstractmethod
    def step(self) -> bool:
        """Do a short piece of work. Return whether an iteration may end here."""

    def report(self, result: dict[str, Any]) -> None:  # noqa: B027
        """Add figures of its own to an iteration's result."""

    def get_state(self) -> Mapping[str, Array]:
        """What a checkpoint must hold for it."""
        return {}

    def set_state(self, state: Mapping[str, Array]) -> None:  # noqa: B027
        """Take what `get_state` gave, after the policies have been restored."""

    def get_pieces(self) -> Sequence[Piece]:
        """All its pieces, old and new. A run folder keeps one set of them, the latest."""
        return ()

    def set_pieces(self, pieces: Sequence[Piece]) -> None:  # noqa: B027
        """Take that set, which may be newer than the checkpoint. `set_state` is called next."""

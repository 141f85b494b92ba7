"""An add-on gives something to every algorithm that it suits, such as a budget or a bonus."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rlcore._base.types import Array, Columns
from rlcore._settings.section import Section
from rlcore.interfaces.algorithm import Algorithm
from rlcore.interfaces.episodes import Callbacks, Episode
from rlcore.interfaces.policy import Policy


@dataclass(frozen=True)
class AddOnContext:
    """Where an add-on runs."""

    policy: Policy
    """The learner in the driver, and the acting copy on a worker."""
    policy_id: str
    seed: int
    """It is the same in the driver and on every worker."""
    has_replay: bool
    """Whether the optimizer calls `prefill` and `redraw`."""
    workers: Any = None
    """In the driver, the `WorkerSet`."""
    source: Any = None
    """On a worker, its `Source`."""


class AddOn:
    """Each policy that learns gets one instance in the driver, and one on every worker."""

    Options: ClassVar[type[Section]] = Section
    """Its fields become settings of the run, beside the algorithm's own."""
    result_keys: ClassVar[tuple[str, ...]] = ()
    """Top-level keys that `report` adds, so that a stop on one, or within one, is accepted."""
    per_policy: ClassVar[bool] = True
    """False gives it to the first of those policies alone."""
    info_columns: Sequence[str] = ()
    """Entries of every step's `info` that fragments keep, each as the column `info/<key>`.
    "*" gives the whole infos, as objects, in a column that `on_fragment` must take out."""
    is_idle = False
    """An instance that finds nothing to do sets this as it is built, and is left out."""
    shared: Any = None
    """The driver's value reaches the workers with the weights. Replace it; never change it."""
    notes: Any = None
    """What a worker puts here during a turn goes to the driver's `count`."""

    def __init__(self, context: AddOnContext) -> None:
        self.context, self.policy, self.settings = context, context.policy, context.policy.settings
        kind = type(self)
        self.uses_replay = kind.redraw is not AddOn.redraw or kind.prefill is not AddOn.prefill
        """If so, a run whose context lacks `has_replay` is refused."""

    @classmethod
    def suits(cls, algorithm: Algorithm) -> bool:
        """Whether the algorithm gets its settings."""
        return True

    @classmethod
    def is_wanted(cls, settings: Any) -> bool:
        """Whether the settings turn it on: by default, whether any of its own has been changed."""
        return cls.Options.differs_in(settings)

    @classmethod
    def applies(cls, policy: Policy) -> bool:
        """Whether it has work to do for this policy, as its spaces may show."""
        return True

    @classmethod
    def adapt(cls, algorithm: Algorithm, settings: Any) -> Algorithm:
        """The record to train with, such as one with another `optimizer` or `worker_set`."""
        return algorithm

    @classmethod
    def callbacks(cls, settings: Any) -> Callbacks | None:
        """New callbacks to run after the user's, as for episodes' metrics in evaluation too."""
        return None

    @classmethod
    def waits(cls, settings: Any, key: str, result: Mapping[str, Any]) -> str | None:
        """Why a stop on `key`, which this result has reached, must not end the run yet."""
        return None

    def before_turn(self) -> None:
        """On a worker, before its source is asked for more."""

    def on_fragment(self, fragment: Columns) -> Columns:
        """On a worker, before the filters and the algorithm's `postprocess` see the fragment."""
        return fragment

    def count(self, notes: Any, episodes: Sequence[Episode]) -> None:
        """In the driver, like all that follow: take a worker's turn, and the episodes it ended."""

    def prefill(self) -> Iterable[Columns]:
        """Fragments to put into a replay that starts empty."""
        return ()

    def redraw(self, fragment: Columns, buffer: Any, ids: Array) -> Columns:
        """Change steps that were drawn from replay, before `postprocess` sees them.

        Row 0 holds the steps `ids` of the `ReplayBuffer`, and the other rows what followed each.
        """
        return fragment

    def on_batch(self, batch: Columns) -> Columns:
        """Take each batch that is about to be learned from, and return it or a changed copy."""
        return batch

    def after_updates(self, metrics: Sequence[Mapping[str, float]]) -> None:
        """Take the metrics of each update in one step of the optimizer."""

    def report(self, result: dict[str, Any]) -> None:
        """Add to an iteration's result, before its evaluation."""

    def conclude(self, result: dict[str, Any]) -> None:
        """Add to the result that has reached the run's stop."""

    def score(self, result: Mapping[str, Any], score: float | None) -> float | None:
        """What ranks a checkpoint, in place of `score`. With None it cannot be the best."""
        return score

    def get_state(self) -> Any:
        """What checkpoints keep of it: plain data and arrays."""

    def set_state(self, state: Any) -> None:
        """Take what `get_state` gave, after the policy has been restored."""

    def close(self) -> None:
        """Release what it holds, on a worker too. `get_state` may still be called."""

"""The episodes that clients have open: whose turn it is, and when one has gone silent."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from rlcore.api import Array, Columns, Policy
from rlcore_deploy.protocol.messages import Message, Refusal

TIMEOUT_S, MAX_EPISODES = 300.0, 50_000
"""The defaults."""
REMEMBERED_ENDS = 10_000
NO_ACTION = b'{"action": null}'


@dataclass(slots=True)
class Row:
    """An observation, the outcome of the action that led to it, and the action that answered it."""

    observed: list[Array]
    """[1, ...] for each leaf, in the client's units."""
    inputs: Columns
    state: list[Array]
    """The memory before it."""
    is_first: bool
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    action: Any
    """As fragments hold it."""
    logp: float


@dataclass(slots=True, eq=False)
class OpenEpisode:
    policy: Policy
    """It plays the whole episode."""
    state: list[Array]
    number: int = -1
    """From 0, in the order in which they began."""
    step: int = -1
    """The latest that was answered, and so its length."""
    total_reward: float = 0.0
    heard_at: float = 0.0
    action: Any = None
    shown: int = 0
    """A hash of the latest observation, by which its repetition is known."""
    reply: bytes = b""
    rows: list[Row] = field(default_factory=list)
    """Kept only for a `Listener`, which takes out those that it is done with."""


class Listener(ABC):
    """What learns from the episodes, or records them."""

    def check(self, message: Message) -> None:  # noqa: B027
        """Raise a `Refusal` for a step that it could not take."""

    @abstractmethod
    def moved(self, episode: OpenEpisode) -> None:
        """The episode has a new row, which completes a step."""

    @abstractmethod
    def ended(self, episode: OpenEpisode, is_abandoned: bool) -> None:
        """No row will follow. The last one's action was never taken, or its outcome never told."""


class EpisodeTable:
    def __init__(self, timeout_s: float, limit: int) -> None:
        self.timeout_s, self.limit = timeout_s, limit
        self.open: OrderedDict[str, OpenEpisode] = OrderedDict()
        """The one that has been silent for longest comes first."""
        self._ended: OrderedDict[str, tuple[int, int | None]] = OrderedDict()
        """Each one's last step, and its `shown` unless it was abandoned."""

    def begin(self, name: str, policy: Policy) -> OpenEpisode:
        if len(self.open) >= self.limit:
            raise Refusal(
                429,
                f"{self.limit:,} episodes are open, which is the limit (max_episodes). End each "
                "with terminated or truncated.",
            )
        self.open[name] = episode = OpenEpisode(policy, policy.get_initial_state())
        return episode

    def end(self, name: str, is_abandoned: bool) -> None:
        episode = self.open.pop(name)
        self._ended[name] = episode.step, None if is_abandoned else episode.shown
        self._ended.move_to_end(name)
        if len(self._ended) > REMEMBERED_ENDS:
            self._ended.popitem(last=False)

    def silent(self, now: float) -> str | None:
        """An episode whose time is up, if there is one."""
        name = next(iter(self.open), None)
        is_up = name is not None and now - self.open[name].heard_at > self.timeout_s
        return name if is_up else None

    def answered(self, name: str, step: int) -> tuple[int, bytes]:
        """For a step that is not the next: its `shown` and its reply, if it is the latest."""
        who, restart = f"The episode {name!r:.80}", "Begin a new one at step 0."
        if episode := self.open.get(name):
            if step == episode.step:
                return episode.shown, episode.reply
            raise Refusal(
                409, f"{who} is open, and its next step is {episode.step + 1}, not {step}."
            )
        if name not in self._ended:
            cause = "it never began, ended long ago, or began before the server did"
            raise Refusal(409, f"{who} is unknown at step {step}: {cause}. {restart}")
        last, shown = self._ended[name]
        if shown is None:
            cause = f"it was silent for over {self.timeout_s:g} s (episode_timeout_s)"
            raise Refusal(409, f"{who} timed out, and ended at step {last}: {cause}. {restart}")
        if step != last:
            raise Refusal(409, f"{who} ended at step {last}, and takes no step {step}. {restart}")
        return shown, NO_ACTION

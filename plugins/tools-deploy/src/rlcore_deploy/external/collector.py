"""Gathers the clients' steps into runs, and their ended episodes, until a turn takes them."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlcore import Episode
from rlcore.api import MisfitError, Spectator, info_value
from rlcore_deploy.external.fragments import MASK, Run
from rlcore_deploy.protocol.episodes import Listener, OpenEpisode
from rlcore_deploy.protocol.messages import Message, Refusal


def _entry(info: Any, key: str) -> Any:
    """What is under keys that are joined with "/", or None."""
    if not isinstance(info, Mapping):
        return None
    first, _, rest = key.partition("/")
    return info[key] if key in info else _entry(info.get(first), rest)


class Collector(Listener):
    """An episode's steps wait until there are `length` of them, as in a fragment, or it ends."""

    def __init__(
        self,
        length: int,
        info_keys: Sequence[str],
        columns: Sequence[str],
        spectator: Spectator | None,
    ) -> None:
        self._length, self._info_keys, self._spectator = length, info_keys, spectator
        self._shapes: dict[str, tuple[int, ...] | None]
        self._shapes = {name: None for name in columns if name != "episode"}
        self._runs: list[Run] = []
        self._partial: dict[OpenEpisode, None] = {}
        self.ready = self.held = 0
        """The steps in whole runs, and the steps that wait for more."""
        self.has_masks = False
        self.episodes: list[Episode] = []
        """`env_index` is each one's number. Those that were abandoned are not `reported`."""

    def check(self, message: Message) -> None:
        """What the run would fail on later, for all clients."""
        info = message.info or {}
        for key in ("is_success", *self._info_keys) if info else ():
            value = _entry(info, key)
            is_number = isinstance(value, int | float)
            if abs(value) > 1e300 if is_number else (value is not None and key in self._info_keys):
                raise Refusal(400, f"info's {key!r} must be a finite number, not {value!r:.80}.")
        for name, known in self._shapes.items():
            try:
                shape = info_value(info, name).shape
            except (MisfitError, OverflowError) as error:
                raise Refusal(400, f"The run cannot take this info: {error}.") from None
            if known not in (None, shape):
                raise Refusal(400, f"{name} has shape {shape}, and before it had {known}.")
            self._shapes[name] = shape

    def moved(self, episode: OpenEpisode) -> None:
        before, row = episode.rows[-2:]
        self.has_masks |= MASK in row.inputs or MASK in before.inputs
        if self._spectator:
            if episode.step == 1:
                self._spectator.start(episode.number)
            self._spectator.step(episode.number, row.reward, row.info)
        self.held += 1
        self._partial[episode] = None
        if len(episode.rows) > self._length:
            self._close_run(episode)

    def _close_run(self, episode: OpenEpisode) -> None:
        del self._partial[episode]
        rows, episode.rows = episode.rows, episode.rows[-1:]
        self._runs.append((episode.number, rows))
        self.ready, self.held = self.ready + len(rows) - 1, self.held - len(rows) + 1

    def ended(self, episode: OpenEpisode, is_abandoned: bool) -> None:
        if episode in self._partial:
            self._close_run(episode)
        if episode.step:
            info = episode.rows[-1].info
            whole = Episode(episode.total_reward, episode.step, 0, episode.number, info)
            whole.reported = not is_abandoned  # A part of a return says nothing of the policy.
            if self._spectator:
                self._spectator.end(whole)
            self.episodes.append(whole)

    def take(self, everything: bool) -> tuple[list[Run], list[Episode]]:
        """With `everything`, also the steps that wait."""
        for episode in list(self._partial) if everything else ():
            self._close_run(episode)
        taken = self._runs, self.episodes
        self._runs, self.episodes, self.ready = [], [], 0
        return taken

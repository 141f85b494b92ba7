"""Answers messages with a policy, many at once, and keeps each episode's memory between them."""

from collections.abc import Sequence
from time import monotonic
from typing import Any

import numpy as np

from rlcore.api import Array, Choice, Columns, MisfitError, Policy
from rlcore_deploy.protocol.episodes import NO_ACTION, EpisodeTable, Listener, OpenEpisode, Row
from rlcore_deploy.protocol.messages import Message, Refusal
from rlcore_deploy.protocol.values import read_observations, write_actions

_LARGEST_BATCH = 256
_Turn = tuple[Message, OpenEpisode | None]
"""A message without an episode stands alone."""


class Desk:
    """It knows nothing of HTTP, and is for one thread at a time."""

    def __init__(
        self,
        policy: Policy,
        table: EpisodeTable,
        listener: Listener | None = None,
        *,
        learns: bool = False,
    ) -> None:
        """A run that `learns` can use no request without its episode."""
        self.policy = policy
        """It plays the episodes that begin from now on."""
        self.table, self._listener, self._learns = table, listener, learns
        self.begun = self.timed_out = self.alone = 0
        """Counts of episodes, and of the requests that had none."""

    def answer(self, messages: Sequence[Message]) -> None:
        """Give each its reply. Those of one episode are taken in order."""
        while messages:
            by_policy: dict[Policy, list[_Turn]] = {}
            busy: set[str | None] = set()
            later: list[Message] = []
            for message in messages:
                if message.episode in busy:
                    later.append(message)
                    continue
                try:
                    episode = self._admit(message)
                except Refusal as refusal:
                    message.refuse(refusal)
                if not message.reply:
                    policy = episode.policy if episode else self.policy
                    by_policy.setdefault(policy, []).append((message, episode))
                    if episode:
                        busy.add(message.episode)
            try:
                for policy, turns in by_policy.items():
                    for first in range(0, len(turns), _LARGEST_BATCH):
                        self._serve(policy, turns[first : first + _LARGEST_BATCH])
            finally:
                for message, episode in (x for turns in by_policy.values() for x in turns):
                    if episode and episode.step < 0:  # Its first step was refused.
                        del self.table.open[str(message.episode)]
            messages = later

    def _admit(self, message: Message) -> OpenEpisode | None:
        """The episode that it moves on. A repeated message gets its reply here."""
        name, step = message.episode, message.step
        if name is None or step is None:
            self._check_alone(message)
            return None
        episode = self.table.open.get(name)
        if step != (episode.step + 1 if episode else 0):
            self._repeat(message, episode, *self.table.answered(name, step))
        elif episode:
            if message.reward is None and (self._listener or _reads_reward(episode.policy)):
                raise Refusal(400, "reward is missing. Give what the action before earned, or 0.")
            if self._listener:
                self._listener.check(message)
        elif message.reward:
            raise Refusal(400, "reward belongs to the action before, and step 0 has none.")
        else:
            episode = self.table.begin(name, self.policy)
        return episode

    def _check_alone(self, message: Message) -> None:
        if self._learns:
            why = "Training"
        elif self.policy.get_initial_state():
            why = "This policy has memory, and"
        elif self._listener and message.episode is not None:
            why = "Recording an episode"
        else:
            return
        missing = "episode" if message.episode is None else "step"
        raise Refusal(400, f"{missing} is missing. {why} needs episode, and step from 0.")

    def _repeat(
        self, message: Message, episode: OpenEpisode | None, shown: int, reply: bytes
    ) -> None:
        try:
            leaves, _ = _read(episode.policy if episode else self.policy, [message])
        except MisfitError as error:
            raise _misfit(error) from None
        if _hashes([message], leaves)[0] != shown:
            state = "is open" if episode else "has ended"
            raise Refusal(
                409,
                f"The episode {message.episode!r:.80} {state}, and its step {message.step} came "
                "with another observation, mask or ending. Give each episode an id of its own.",
            )
        message.reply = reply
        if episode:
            episode.heard_at = monotonic()
            self.table.open.move_to_end(str(message.episode))

    def _serve(self, policy: Policy, turns: list[_Turn]) -> None:
        """A batch that does not fit is halved, until the one at fault stands alone."""
        messages = [message for message, _ in turns]
        try:
            leaves, columns = _read(policy, messages)
            choice = _choose(policy, turns, columns)
        except MisfitError as error:
            if half := len(turns) // 2:
                self._serve(policy, turns[:half])
                self._serve(policy, turns[half:])
            else:
                messages[0].refuse(_misfit(error))
            return
        table, listener, now = self.table, self._listener, monotonic()
        replies, hashes = write_actions(policy, choice.actions), _hashes(messages, leaves)
        for i, (message, episode) in enumerate(turns):
            is_last = message.terminated or message.truncated
            message.reply = NO_ACTION if is_last else replies[i]
            if episode is None:
                self.alone += 1
                continue
            if episode.step < 0:
                episode.number, self.begun = self.begun, self.begun + 1
            episode.step += 1
            episode.total_reward += message.reward or 0.0
            episode.heard_at, episode.shown, episode.reply = now, hashes[i], message.reply
            if listener:
                episode.rows.append(_row(i, message, episode, leaves, columns, choice))
                if episode.step:
                    listener.moved(episode)
            if choice.state:  # Copies, since a view would keep the whole batch alive.
                episode.state = [x[i].copy() for x in choice.state]
                episode.action = choice.actions[i].copy()
            if is_last:
                self._end(str(message.episode), False)
            else:
                table.open.move_to_end(str(message.episode))

    def _end(self, name: str, is_abandoned: bool) -> None:
        episode = self.table.open[name]
        self.table.end(name, is_abandoned)
        if self._listener:
            episode.rows[-1].truncated |= is_abandoned
            self._listener.ended(episode, is_abandoned)

    def sweep(self) -> None:
        """Truncate the episodes that have gone silent."""
        now = monotonic()
        while (name := self.table.silent(now)) is not None:
            self.timed_out += 1
            self._end(name, True)

    def close(self) -> None:
        """Truncate all that are open."""
        for name in list(self.table.open):
            self._end(name, True)


def _misfit(error: MisfitError) -> Refusal:
    return Refusal(400, f"The policy cannot take this input: {error}.".replace("?.", "?"))


def _reads_reward(policy: Policy) -> bool:
    return bool(policy.spaces.previous_size and policy.settings.model.lstm_use_prev_reward)


def _read(policy: Policy, messages: Sequence[Message]) -> tuple[list[Array], Columns]:
    last = np.array([x.terminated or x.truncated for x in messages])
    masks = [x.action_mask for x in messages]
    try:
        leaves = read_observations(policy, [x.observation for x in messages])
        flags = policy.spaces.masks(masks) if masks.count(None) < len(masks) else None
        return leaves, policy.spaces.observations.convert(leaves, last, flags)
    except MisfitError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        # JSON can say what no environment would, and it must not end a run.
        raise MisfitError(f"the observation or its mask does not fit: {error}") from None


def _hashes(messages: Sequence[Message], leaves: list[Array]) -> list[int]:
    parts: list[Any] = [[(x.terminated, x.truncated, repr(x.action_mask)) for x in messages]]
    for leaf in leaves:
        if leaf.dtype.hasobject:  # Sequences and Graphs.
            parts.append(map(repr, leaf))
        else:
            whole, size = leaf.tobytes(), leaf[0].nbytes
            parts.append([whole[i * size : (i + 1) * size] for i in range(len(leaf))])
    return list(map(hash, zip(*parts, strict=True)))


def _choose(policy: Policy, turns: Sequence[_Turn], columns: Columns) -> Choice:
    """It adds the column `previous`, where the policy reads one."""
    spaces, state = policy.spaces, []
    if (first := turns[0][1]) and first.state:
        episodes = [episode for _, episode in turns if episode]
        state = [np.array(parts) for parts in zip(*(x.state for x in episodes), strict=True)]
        if spaces.previous_size:
            none = np.zeros(spaces.actions.shape, spaces.actions.dtype)
            actions = np.array([none if x.step < 0 else x.action for x in episodes])
            rewards = np.array([message.reward or 0.0 for message, _ in turns])
            previous = spaces.previous(len(turns), actions, rewards)
            previous[[x.step < 0 for x in episodes]] = 0
            columns["previous"] = previous
    with np.errstate(over="ignore", invalid="ignore"):
        choice = policy.act(columns, state, None, False)
    made: list[Any] = [choice.actions, choice.logp, *choice.state]
    if not all(np.isfinite(x).all() for x in made):
        raise MisfitError("its numbers are so large that the network gives NaN")
    return choice


def _row(
    i: int,
    message: Message,
    episode: OpenEpisode,
    leaves: list[Array],
    columns: Columns,
    choice: Choice,
) -> Row:
    observed = [x[i : i + 1].copy() for x in leaves]
    inputs = {key: x[i].copy() for key, x in columns.items()}
    outcome = message.reward or 0.0, message.terminated, message.truncated, message.info or {}
    action, logp = choice.actions[i].copy(), float(choice.logp[i])
    return Row(observed, inputs, episode.state, not episode.step, *outcome, action, logp)

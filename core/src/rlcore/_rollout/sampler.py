"""The source that fills fragments by stepping environments."""

from collections.abc import Callable, Generator
from time import perf_counter
from typing import Any, cast

import numpy as np

from rlcore._base.types import Array, Columns
from rlcore._data.space_nests import MisfitError
from rlcore._envs.batches import EnvBatch
from rlcore._policy.acting import ActingPolicy
from rlcore._rollout.choices import Choices
from rlcore._rollout.episodes import Episode, Finished, Tally
from rlcore._rollout.lanes import Lanes
from rlcore.interfaces.policy import Policy
from rlcore.interfaces.source import Source, SourceContext


class _Cursor:
    """The row that each lane writes next: one number for all, unless lanes can fall behind."""

    def __init__(self, width: int, lockstep: bool) -> None:
        self.furthest = 0
        self.rows = None if lockstep else np.zeros(width, np.intp)
        self._lanes = np.arange(width)

    @property
    def at(self) -> Any:
        return self.furthest if self.rows is None else (self.rows, self._lanes)

    def advance(self, moved: Array | None) -> None:
        if self.rows is None:
            self.furthest += 1
        else:
            self.rows = self.rows + (1 if moved is None else moved)
            self.furthest = int(self.rows.max())

    def write_every(self, period: int, column: Array, values: Array) -> None:
        if self.rows is not None:
            due = self.rows % period == 0
            column[self.rows[due] // period, due] = values[due]
        elif self.furthest % period == 0:
            column[self.furthest // period] = values


class Sampler(Source):
    def __init__(
        self, envs: EnvBatch, context: SourceContext, on_episode: Callable[[Episode], None] | None
    ) -> None:
        self.envs, self.num_envs = envs, envs.num_envs
        self.observation_space, self.action_space = envs.observation_space, envs.action_space
        self.finished = Finished()
        """The episodes that the latest fragment ended."""
        self.env_seconds = 0.0
        """The time that the latest fragment spent in the environments."""
        self._context, self._on_episode = context, on_episode
        self._length: int = context.settings.fragment_length(envs.num_envs)
        self._lanes: Lanes | None = None
        self._filling: Generator[None, None, Columns] | None = None
        self._deadline = 0.0

    def sample(self, policy: Policy, deadline: float) -> Columns | None:
        self._deadline = deadline
        filling, self._filling = self._filling or self._fill(cast(ActingPolicy, policy)), None
        try:
            with self.envs.blamed():
                try:
                    next(filling)
                except StopIteration as filled:
                    return cast(Columns, filled.value)
        except BaseException:
            self._lanes = None  # The episodes are in an unknown state: start new ones.
            raise
        self._filling = filling
        return None

    def close(self) -> None:
        self.envs.close()

    def _fill(self, policy: ActingPolicy) -> Generator[None, None, Columns]:
        length, width = self._length, self.num_envs
        if self._lanes is None:
            # Simulators commonly take seeds below 2^31.
            self._lanes = Lanes(self.envs, policy, self._context.seed % (2**31 - width))
            self._tally, self._starting = Tally(width), np.ones(width, np.bool_)
        lanes, cursor = self._lanes, _Cursor(width, self.envs.lockstep)
        choices, chunk = Choices(policy, length, width), policy.settings.model.max_seq_len
        columns = {k: np.zeros((length + 1, *x.shape), x.dtype) for k, x in lanes.inputs.items()}
        states = [np.zeros((length // chunk + 1, *x.shape), np.float32) for x in lanes.state]
        rewards = np.zeros((length, width))
        terminated, truncated = np.zeros((2, length, width), np.bool_)
        ended_before, env_seconds = lanes.ended, 0.0
        infos: dict[tuple[int, int], dict[str, Any]] = {}

        while True:
            at, full = cursor.at, cursor.furthest == length
            for key, values in lanes.inputs.items():
                columns[key][at] = values
            for column, values in zip(states, lanes.state, strict=True):
                cursor.write_every(chunk, column, values)
            if full:
                break
            actions, state = choices.act(at, lanes.inputs, lanes.state)
            began = perf_counter()
            _, rewards[at], terminated[at], truncated[at], moved = lanes.advance(actions, state)
            now = perf_counter()
            env_seconds += now - began
            if self._on_episode:
                for lane in lanes.ended.nonzero()[0].tolist():
                    row = at if cursor.rows is None else int(cursor.rows[lane])
                    infos[row, lane] = self.envs.last_info(lane)
            cursor.advance(moved)
            if now > self._deadline:
                yield
        columns |= choices.finish(at, lanes.inputs, lanes.state, columns)

        done = terminated | truncated
        ended = np.concatenate([ended_before[None], done])
        columns["episode_start"] = np.concatenate([self._starting[None], ended[:-1]])
        self._starting = columns["episode_start"][at].copy()
        valid = ~ended[:-1]
        if cursor.rows is not None:
            valid &= np.arange(length)[:, None] < cursor.rows
        rewards[~valid] = 0
        if not (np.abs(rewards) < 3e38).all():
            raise MisfitError(f"a reward is {'NaN' if np.isnan(rewards).any() else 'infinite'}")
        self.env_seconds = env_seconds
        self._finish(policy, *self._tally.add(rewards, valid, done), infos)
        return columns | {
            **{f"state/{i}": column for i, column in enumerate(states)},
            "rewards": policy.spaces.clip_rewards(rewards).astype(np.float32),
            "terminated": terminated,
            "truncated": truncated,
            "valid": valid,
        }

    def _finish(
        self,
        policy: ActingPolicy,
        rows: Array,
        lanes: Array,
        returns: Array,
        lengths: Array,
        infos: dict[tuple[int, int], dict[str, Any]],
    ) -> None:
        reported = np.broadcast_to(policy.exploration.reported(), self.num_envs)[lanes]
        custom = []
        if self._on_episode:
            for row, lane, total, steps, counts in zip(
                *(x.tolist() for x in (rows, lanes, returns, lengths, reported)), strict=True
            ):
                episode = Episode(total, steps, self._context.worker_index, lane, infos[row, lane])
                self._on_episode(episode)
                custom += [episode.custom_metrics] * counts
        self.finished = Finished(
            len(rows), returns[reported].tolist(), lengths[reported].tolist(), custom
        )

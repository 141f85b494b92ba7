"""The source that fills fragments by stepping environments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.types import Array, Columns
from rlcore._data.numpy_ops import numpy_ops
from rlcore._data.observations import MASK_KEY
from rlcore._data.space_nests import MisfitError
from rlcore._envs.batches import EnvBatch, Transition, VectorEnvs
from rlcore._envs.layers import members
from rlcore._policy.acting import ActingPolicy
from rlcore._rollout.infos import info_value
from rlcore._rollout.stepping import RunningEnvs, play
from rlcore.interfaces.algorithm import Algorithm
from rlcore.interfaces.coordinator import Coordinator
from rlcore.interfaces.episodes import Episode, Spectator
from rlcore.interfaces.policy import DEFAULT_POLICY_ID, Policy, pick_policy
from rlcore.interfaces.source import Sampled, Source, SourceContext


class _Cursor:
    """The row that each environment writes next: one for all, unless some can fall behind."""

    def __init__(self, width: int, lockstep: bool) -> None:
        self.furthest = 0
        self.rows = None if lockstep else np.zeros(width, np.intp)
        self._envs = np.arange(width)

    @property
    def at(self) -> Any:
        return self.furthest if self.rows is None else (self.rows, self._envs)

    def row_of(self, env: int) -> int:
        return self.furthest if self.rows is None else int(self.rows[env])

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


def _flat(columns: Columns, rows: int) -> Columns:
    return {key: x[:rows].reshape(-1, *x.shape[2:]) for key, x in columns.items()}


class _Choices:
    """The policy's side of one fragment. `at` is where the next row goes in a column [T + 1, B].

    A step computes only what its actions need. The rest waits for the fragment's end, where one
    call on all rows costs far less than a call a row.
    """

    def __init__(self, policy: ActingPolicy, length: int, width: int) -> None:
        self._policy, self._length, self._width = policy, length, width
        algorithm, codec = policy.algorithm, policy.spaces.actions
        self._actions = np.zeros((length, width, *codec.shape), codec.dtype)
        self._logp = np.zeros((length, width), np.float32)
        self._heads: Columns = {}
        self._has_own_act = type(policy).act is not ActingPolicy.act
        # Another exploration or distribution may know a probability only as it draws.
        self._logp_waits = (
            vars(type(policy.exploration)).get("only_samples")
            and not self._has_own_act
            and algorithm.distribution is Algorithm.distribution
        )
        self._critics_wait = bool(algorithm.record) and policy.has_separate_critics
        self._critics_now = bool(algorithm.record) and not self._critics_wait

    def act(self, at: Any, inputs: Columns, state: Sequence[Array]) -> tuple[Array, list[Array]]:
        """The actions in their stored form, and the next state."""
        policy = self._policy
        heads, after = policy.forward(policy.noisy(inputs), state, self._critics_now)
        if self._logp_waits or policy.algorithm.record:
            self._keep(at, heads)
        distribution = policy.algorithm.distribution(numpy_ops, policy.spaces, heads)
        if self._has_own_act:
            actions, self._logp[at], after, _ = policy.act(inputs, state, True, False)
        elif self._logp_waits:
            actions = distribution.sample(policy.acting_rng)
        else:
            actions, self._logp[at] = policy.exploration.act(
                distribution, policy.timestep, policy.acting_rng
            )
        self._actions[at] = actions
        return actions, after

    def _keep(self, at: Any, heads: Columns) -> None:
        for name, values in heads.items():
            if name not in self._heads:
                # The rows before the first mask allowed everything.
                first, shape = name == "action_mask", (self._length + 1, *values.shape)
                self._heads[name] = np.full(shape, first, values.dtype)
            self._heads[name][at] = values

    def finish(self, at: Any, inputs: Columns, state: Sequence[Array], seen: Columns) -> Columns:
        """`inputs` and `state` are the last row's, and `seen` holds all rows' inputs."""
        policy, algorithm, length = self._policy, self._policy.algorithm, self._length
        columns = {"actions": self._actions, "action_logp": self._logp}
        if self._logp_waits:
            heads = _flat(self._heads, length)
            distribution = algorithm.distribution(numpy_ops, policy.spaces, heads)
            logp = distribution.log_prob(_flat(columns, length)["actions"])
            self._logp[:] = logp.reshape(length, self._width)
        if not algorithm.record:
            return columns
        self._keep(at, policy.forward(inputs, state, self._critics_now)[0])
        heads = _flat(self._heads, length + 1)
        if self._critics_wait:
            heads |= policy.critics(_flat(seen, length + 1))
        _, extras = policy.reported(heads)
        for name in algorithm.record:
            if name not in extras:
                raise ConfigError(f"The algorithm records {name!r}, which is not an extra.")
            values = np.array(extras[name], np.float32)
            columns[name] = values.reshape(length + 1, self._width, *values.shape[1:])
        return columns


class _Tally:
    """Each environment's running return and length."""

    def __init__(self, width: int) -> None:
        self._open = np.zeros((2, width))

    def add(self, rewards: Array, valid: Array, done: Array) -> tuple[Array, Array, Array, Array]:
        """The row, environment, return and length of each episode that a fragment ends, by time."""
        totals = np.cumsum([rewards, valid], axis=1) + self._open[:, None]
        envs, rows = np.nonzero(done.T)
        reached = totals[:, rows, envs]
        same_env = envs[1:] == envs[:-1]
        episodes = reached.copy()
        episodes[:, 1:] -= reached[:, :-1] * same_env
        self._open = totals[:, -1].copy()
        is_last = np.append(~same_env, True)[: len(envs)]
        self._open[:, envs[is_last]] -= reached[:, is_last]
        order = np.argsort(rows, kind="stable")
        return rows[order], envs[order], episodes[0, order], episodes[1, order].astype(np.int64)


class _MaskNotes(Coordinator):
    """Checkpoints say whether the environments gave masks. None is for a run that cannot tell."""

    seen: bool | None = None

    def count(self, notes: Any) -> None:
        self.seen = bool(self.seen or notes)

    def get_state(self) -> tuple[Any, Mapping[str, Array]]:
        return {"masks": self.seen}, {}

    def set_state(self, data: Any, arrays: Mapping[str, Array]) -> None:
        self.seen = (data or {}).get("masks")


class Sampler(Source):
    """It steps an `EnvBatch`. A subclass that samples in another way calls `begin` and `finish`."""

    reports_episodes = True

    def __init__(self, context: SourceContext, envs: EnvBatch) -> None:
        settings, self.envs, self.left_out = context.settings, envs, envs.left_out
        self.observation_space = self.envs.observation_space
        self.action_space, self.num_envs = self.envs.action_space, self.envs.num_envs
        self._context, self._length = context, settings.fragment_length(self.num_envs)
        self._running: RunningEnvs | None = None
        self._filling: Iterator[Sampled | None] | None = None
        self._infos: dict[str, Array | None] = {}
        """The columns to fill from `info`, each with an example once an entry has come."""
        self._episodes: Array | None = None
        """Each environment's number for its episode, if fragments keep it."""

    def keep(self, policy_id: str, columns: Sequence[str]) -> None:
        self._infos = {name: None for name in columns if name != "episode"}
        self._episodes = np.arange(self.num_envs) if "episode" in columns else None

    def sample_by_policy(self, policies: Mapping[str, Any], deadline: float) -> Sampled | None:
        self._deadline = deadline
        filling, self._filling = self._filling or self._fill(policies[DEFAULT_POLICY_ID]), None
        try:
            with self.envs.blamed():
                sampled = next(filling)
        except BaseException:
            self._running = None  # The episodes are in an unknown state: start new ones.
            raise
        self._filling = None if sampled else filling
        return sampled

    def play_episodes(
        self, policies: Mapping[str, Policy], count: int, seed: int
    ) -> Iterator[Sequence[Episode]]:
        """In waves, one episode to an environment, so that short ones are not over-counted."""
        envs, width, policy = self.envs, self.num_envs, policies[pick_policy(policies, None)]
        spectator = self._context.spectator
        with envs.blamed():
            for done in range(0, count, width):
                first_seed = (seed + done) % (2**31 - width)
                for moment in play(envs, policy, first_seed, None, count - done, spectator):
                    for episode in moment.episodes:
                        episode.info = envs.last_info(episode.env_index)
                        if spectator:
                            spectator.end(episode)
                    yield moment.episodes

    def environments(self) -> Sequence[Any]:
        envs: Any = self.envs
        return members(envs.env) if isinstance(envs, VectorEnvs) else list(envs.envs)

    def coordinator(self) -> Coordinator:
        return _MaskNotes()

    def close(self) -> None:
        self.envs.close()

    def _show(self, spectator: Spectator, running: RunningEnvs, step: Transition) -> list[Episode]:
        """The episodes that this step ends. Each ends before its environment's next one starts."""
        running.show(spectator, step, np.ones(self.num_envs, np.bool_))
        ended = list(filter(None, map(spectator.current, running.ended.nonzero()[0].tolist())))
        for episode in ended:
            spectator.end(episode)
        return ended

    def _write_infos(self, columns: Columns, cursor: _Cursor, stepped: Array) -> None:
        for env in stepped.nonzero()[0].tolist():
            info = self.envs.last_info(env)
            for name in self._infos:
                value = info_value(info, name)
                if name not in columns:
                    shape = self._length, self.num_envs, *value.shape
                    self._infos[name] = columns[name] = np.zeros(shape, value.dtype)
                columns[name][cursor.row_of(env), env] = value[()]

    def begin(self) -> int:
        """Forget the episodes that are under way. Return the seed for the new ones."""
        self._tally, self._starting = _Tally(self.num_envs), np.ones(self.num_envs, np.bool_)
        return self._context.seed % (2**31 - self.num_envs)  # Simulators commonly take no more.

    def _fill(self, policy: ActingPolicy) -> Iterator[Sampled | None]:
        length, width, spectator = self._length, self.num_envs, self._context.spectator
        if self._running is None:
            seed = self.begin()
            self._running = RunningEnvs(self.envs, policy.spaces, policy.get_initial_state(), seed)
            if spectator:
                for index in range(width):
                    spectator.start(index)
        running, cursor = self._running, _Cursor(width, self.envs.lockstep)
        choices, chunk = _Choices(policy, length, width), policy.settings.model.max_seq_len
        columns = {k: np.zeros((length + 1, *x.shape), x.dtype) for k, x in running.inputs.items()}
        states = [np.zeros((length // chunk + 1, *x.shape), np.float32) for x in running.state]
        rewards = np.zeros((length, width))
        terminated, truncated, died = np.zeros((3, length, width), np.bool_)
        ended_before, env_seconds = running.ended, 0.0
        infos: dict[tuple[int, int], dict[str, Any]] = {}
        episodes: list[Episode] = []
        kept: Columns = {k: np.zeros_like(x) for k, x in self._infos.items() if x is not None}

        while True:
            at, full = cursor.at, cursor.furthest == length
            for key, values in running.inputs.items():
                if key not in columns:  # The first mask has come.
                    columns[key] = np.ones((length + 1, *values.shape), values.dtype)
                columns[key][at] = values
            for column, values in zip(states, running.state, strict=True):
                cursor.write_every(chunk, column, values)
            if full:
                break
            actions, state = choices.act(at, running.inputs, running.state)
            began, restarts = perf_counter(), running.ended
            step = running.advance(actions, state)
            _, rewards[at], terminated[at], truncated[at], moved = step
            if policy.settings.terminal_on_life_loss:
                died[at] = running.lost_lives()
            if self._infos and moved is None:
                self._write_infos(kept, cursor, ~restarts)
            now = perf_counter()
            env_seconds += now - began
            if spectator:
                episodes += self._show(spectator, running, step)
            else:
                for env in running.ended.nonzero()[0].tolist():
                    infos[cursor.row_of(env), env] = self.envs.last_info(env)
            cursor.advance(moved)
            if now > self._deadline:
                yield None
        columns |= choices.finish(at, running.inputs, running.state, columns)
        columns |= kept | {f"state/{i}": column for i, column in enumerate(states)}
        columns |= {"rewards": rewards, "terminated": terminated, "truncated": truncated}
        told = episodes if spectator else infos.__getitem__
        sampled = self.finish(policy, columns, ended_before, told, cursor.rows)
        columns["terminated"] = terminated | (died & columns["valid"])
        yield sampled._replace(env_seconds=env_seconds)

    def finish(
        self,
        policy: Policy,
        columns: Columns,
        ended_before: Array,
        told: Callable[[tuple[int, int]], dict[str, Any]] | list[Episode],
        rows: Array | None = None,
    ) -> Sampled:
        """Add `valid` and `episode_start` to the columns, clip their rewards, and count episodes.

        `ended_before` [B] marks where row 0 is an episode's last observation. `told` gives the info
        at a (row, environment), or is the episodes. `rows` [B] is where uneven sequences end.
        """
        done, (length, width) = (
            columns["terminated"] | columns["truncated"],
            columns["rewards"].shape,
        )
        ended = np.concatenate([ended_before[None], done])
        columns["episode_start"] = np.concatenate([self._starting[None], ended[:-1]])
        last = length if rows is None else (rows, np.arange(width))
        self._starting = columns["episode_start"][last].copy()
        if self._episodes is not None:
            columns["episode"] = self._episodes + width * columns["episode_start"][:-1].cumsum(0)
            self._episodes = columns["episode"][-1]
        columns["valid"] = valid = ~ended[:-1]
        if rows is not None:
            valid &= np.arange(length)[:, None] < rows
        rewards = np.where(valid, columns["rewards"], np.float64(0))
        if not (np.abs(rewards) < 3e38).all():
            raise MisfitError(f"a reward is {'NaN' if np.isnan(rewards).any() else 'infinite'}")
        columns["rewards"] = policy.spaces.clip_rewards(rewards).astype(np.float32)
        if callable(told):
            ends = zip(*(x.tolist() for x in self._tally.add(rewards, valid, done)), strict=True)
            told = [Episode(total, n, 0, env, told((row, env))) for row, env, total, n in ends]
        reported = np.broadcast_to(policy.exploration.reported(), width).tolist()
        for episode in told:
            episode.reported = reported[episode.env_index]
        return Sampled({DEFAULT_POLICY_ID: columns}, told, None, None, MASK_KEY in columns)

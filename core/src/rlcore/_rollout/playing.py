"""Play whole episodes with a fixed policy, on environments that training never touches."""

import logging
import math
from collections.abc import Generator
from time import perf_counter
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.process import GlobalStreams
from rlcore._base.types import Weights
from rlcore._data.spaces import Spaces, check_spaces
from rlcore._envs.batches import EnvBatch
from rlcore._policy.acting import ActingPolicy
from rlcore._policy.architecture import Architecture
from rlcore._rollout.callbacks import BoundCallbacks
from rlcore._rollout.episodes import Episode
from rlcore._rollout.lanes import Lanes
from rlcore._rollout.spec import Blueprint
from rlcore.interfaces.exploration import ExplorationContext


class Player:
    """Episodes run in waves, one to an environment, so that short ones are not over-counted."""

    def __init__(self, architecture: Architecture, index: int = 0) -> None:
        self._architecture, self._blueprint, self._index = (
            architecture,
            architecture.blueprint,
            index,
        )
        self._on_episode = BoundCallbacks(self._blueprint.callbacks).on_episode_end
        self._envs: EnvBatch | None = None
        self._job: tuple[Any, Generator[None, None, list[Episode]]] | None = None

    @classmethod
    def remote(
        cls, blueprint: Blueprint, spaces: tuple[Any, Any], index: int, generation: int = 0
    ) -> "Player":
        player = cls(Architecture(blueprint, Spaces(*spaces, blueprint.settings), threads=1), index)
        player._open(blueprint.settings.evaluation_duration)
        return player

    def _open(self, episodes: int) -> EnvBatch:
        if self._envs is None:
            assert self._blueprint.env is not None
            width = min(self._blueprint.settings.num_envs_per_worker, episodes)
            envs = self._envs = self._blueprint.env.for_playing().open(width, self._index)
            self._policy = ActingPolicy(
                self._architecture, ExplorationContext(self._architecture.spaces, num_envs=width), 0
            )
            try:
                envs.arrange(self._policy.observation_space, self._policy.action_space)
                spaces = envs.observation_space, envs.action_space
                check_spaces(self._architecture.spaces, *spaces, envs.label, playing=True)
            except ConfigError:
                self.close()
                raise
        return self._envs

    def play(
        self,
        weights: Weights,
        timestep: int,
        episodes: int,
        seed: int,
        explore: bool,
        budget: float = math.inf,
    ) -> list[Episode] | None:
        """Return None if `budget` seconds were too few; the same call then carries on."""
        self._deadline = perf_counter() + budget
        key = timestep, episodes, seed, explore
        job, self._job = self._job, None
        with GlobalStreams(seed):
            envs = self._open(episodes)
        if job is None or job[0] != key:
            self._streams = GlobalStreams(seed + 1)
            self._policy.adopt(weights)
            self._policy.timestep, self._policy.acting_rng = timestep, np.random.default_rng(seed)
            job = key, self._waves(envs, episodes, seed, explore)
        with self._streams, envs.blamed():
            try:
                next(job[1])
            except StopIteration as done:
                played: list[Episode] = done.value
                return played
        self._job = job
        return None

    def _waves(
        self, envs: EnvBatch, count: int, seed: int, explore: bool
    ) -> Generator[None, None, list[Episode]]:
        limit = self._blueprint.settings.evaluation_max_episode_steps
        episodes: list[Episode] = []
        while len(episodes) < count:
            lanes = Lanes(envs, self._policy, (seed + len(episodes)) % (2**31 - envs.num_envs))
            playing = np.arange(envs.num_envs) < count - len(episodes)
            returns, lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, np.int64)
            while playing.any():
                step = lanes.play(self._policy, explore)
                if step.moved is None:
                    returns += step.rewards
                    lengths += 1
                for lane in (playing & (lanes.ended | (lengths >= limit))).nonzero()[0].tolist():
                    playing[lane] = False
                    episode = Episode(float(returns[lane]), int(lengths[lane]), self._index, lane)
                    episodes.append(episode)
                    if not lanes.ended[lane]:
                        logging.getLogger("rlcore").warning(
                            "An episode was cut off at evaluation_max_episode_steps (%d).", limit
                        )
                    if self._on_episode:
                        episode.info = envs.last_info(lane)
                        self._on_episode(episode)
                if perf_counter() > self._deadline:
                    yield
        return episodes

    def close(self) -> None:
        envs, self._envs = self._envs, None
        if envs:
            envs.close()

"""The evaluation worker: it plays whole episodes on a source that training never touches."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.process import GlobalStreams
from rlcore._base.types import Weights
from rlcore._data.spaces import check_spaces
from rlcore._envs.curriculum import Curriculum
from rlcore._policy.acting import ActingPolicy
from rlcore._policy.architecture import Architecture
from rlcore._policy.spec import salt
from rlcore._rollout.sampler import Sampler
from rlcore._rollout.sources import env_source
from rlcore._rollout.spec import RunSpec
from rlcore._settings.schedule import Clock
from rlcore.interfaces.episodes import Episode
from rlcore.interfaces.exploration import ExplorationContext
from rlcore.interfaces.policy import pick_policy
from rlcore.interfaces.source import Source


class Player:
    def __init__(
        self, spec: RunSpec, spaces: Mapping[str, Any], episodes: int, seed: int, index: int, _: int
    ) -> None:
        """`spaces` holds each policy's `PolicySpaces`, or in the driver its architecture."""
        self._spec, self._index, self._callbacks = spec, index, spec.bound_callbacks(index)
        self._architectures = {
            key: x if isinstance(x, Architecture) else Architecture(spec.of(key), x, 1, key)
            for key, x in spaces.items()
        }
        self._source: Source | None = None
        self._job: tuple[Any, Iterator[Sequence[Episode]], list[Episode]] | None = None
        # Environments stay from one evaluation to the next. Another source needs each one's seed.
        if not spec.policy.algorithm.source_plays:
            self._open(episodes, seed)

    def _open(self, episodes: int, seed: int) -> None:
        spec, architectures = self._spec, self._architectures
        algorithm = spec.policy.algorithm
        self.close()
        env = spec.env and replace(spec.env, order=next(iter(architectures.values())).spaces.pair)
        spectator = self._callbacks.spectator
        context = replace(spec, env=env).context(self._index, 0, seed, episodes, spectator)
        with GlobalStreams(seed):
            build = (algorithm.source_plays and algorithm.source) or env_source
            self._source = source = build(context)
        self._latest_call = 0
        self._clock, self._policies = Clock(), dict[str, ActingPolicy]()
        try:
            for key, found in source.spaces_by_policy().items():
                architecture = architectures[pick_policy(architectures, key)]
                who = source.envs.label if isinstance(source, Sampler) else f"The source of {key}"
                shown = replace(spec, saved={key: architecture.shown}).shown(key, found)
                check_spaces(architecture.spaces, *shown[:2], who, playing=True)
                place = ExplorationContext(architecture.spaces, num_envs=found.width)
                self._policies[architecture.policy_id] = ActingPolicy(
                    architecture, place, 0, self._clock
                )
        except ConfigError:
            self.close()
            raise

    def play(
        self,
        weights: Mapping[str, Weights],
        timestep: int,
        episodes: int,
        seed: int,
        explore: bool,
        budget: float,
        replay: Callable[..., int] | None,
    ) -> list[Episode] | None:
        """Return None if `budget` seconds were too few; the same call then carries on."""
        deadline, key = perf_counter() + budget, (timestep, episodes, seed, explore)
        job, self._job = self._job, None
        if job is None or job[0] != key:
            if self._spec.policy.algorithm.source_plays:
                self._open(episodes, seed)
            assert self._source is not None
            self._streams, self._clock.timestep = GlobalStreams(seed + 1), timestep
            settings = self._spec.settings
            reached = timestep if settings.evaluation_task == "current" else math.inf
            if settings.env_schedule and (reached < math.inf or self._spec.policy.algorithm.source):
                Curriculum(settings.env_schedule, self._source.environments()).move_to(reached)
            if replay:
                with self._streams:
                    self._latest_call = replay(self._source.environments(), self._latest_call)
            for policy_id, policy in self._policies.items():
                policy.adopt(weights[policy_id])
                policy.acting_rng = np.random.default_rng([seed, *salt(policy_id)])
                policy.explores = explore
            job = key, self._source.play_episodes(self._policies, episodes, seed), []
        with self._streams:
            for ended in job[1]:
                job[2].extend(self._callbacks.ended(ended))
                if perf_counter() > deadline:
                    self._job = job
                    return None
        return job[2]

    def close(self) -> None:
        source, self._source = self._source, None
        if source:
            source.close()

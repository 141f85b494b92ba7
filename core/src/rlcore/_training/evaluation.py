"""Evaluation: in this process, in a child process, or on remote workers."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np

from rlcore._actors.local import LocalActor
from rlcore._actors.shipping import call_shipped, ship
from rlcore._actors.supervisor import Supervisor
from rlcore._base.errors import ConfigError
from rlcore._base.machine import check_memory, numpy_threads
from rlcore._base.nests import get_nested
from rlcore._policy.acting import ActingPolicy
from rlcore._rollout.episodes import AT_LEVEL, summarise
from rlcore._rollout.player import Player
from rlcore._rollout.spec import RunSpec
from rlcore._settings.base import Settings
from rlcore.interfaces.actors import Actor, ActorSpec
from rlcore.interfaces.episodes import Episode

_EVALUATION_STREAM, _ROLE = 2, "evaluation worker"
_EPISODE_BYTES = 400


def evaluation_specs(settings: Settings, build: Any = None) -> list[ActorSpec]:
    """Evaluation workers are numbered on from the training workers. They act on the CPU."""
    first, cpus = settings.num_workers + 1, settings.num_cpus_per_worker
    return [
        ActorSpec(_ROLE, index, build and partial(build, index), num_cpus=cpus)
        for index in range(first, first + settings.evaluation_num_workers)
    ]


class Plateau:
    """Counts the evaluations since the one with the best return, once a curriculum stands still."""

    def __init__(self, best: float = -math.inf, count: int = 0) -> None:
        self.best, self.count = best, count

    def add(self, result: Mapping[str, Any]) -> None:
        if result.get(AT_LEVEL) == 0:
            self.best, self.count = -math.inf, 0
            return
        score = headline_score(result, result["evaluation"])
        is_better = score is not None and score > self.best
        self.best, self.count = (score or 0.0, 0) if is_better else (self.best, self.count + 1)


def headline_score(result: Mapping[str, Any], judged: Mapping[str, Any]) -> float | None:
    """The mean return of `judged`, unless the result names a figure that says more."""
    score = judged.get("episode_reward_mean")
    if key := result.get("headline"):  # An episode's length shows progress, but ranks nothing.
        score = None if key == "episode_len_mean" else get_nested(result, key)
    return float(score) if score is not None and math.isfinite(score) else None


class Evaluator:
    def __init__(
        self,
        spec: RunSpec,
        policies: Mapping[str, ActingPolicy],
        supervisor: Supervisor,
        *,
        beside_training: bool,
    ) -> None:
        self._spec, self._policies, self._supervisor = spec, policies, supervisor
        settings, algorithm = spec.settings, spec.policy.algorithm
        self._can_play = algorithm.source_plays or (
            spec.env is not None and (len(policies) == 1 or not algorithm.source)
        )
        if settings.evaluation_interval or settings.evaluation_num_workers:
            self._check(settings.evaluation_duration)
        spaces = {key: policy.architecture.shown for key, policy in policies.items()}
        self._build = partial(Player, spec, spaces, settings.evaluation_duration, 0)
        specs = evaluation_specs(settings, self._build) if beside_training else []
        self._actors = supervisor.start(specs)
        holds_one = not settings.num_workers and settings.num_envs_per_worker == 1
        holds_one &= settings.vectorization_mode == "sync"
        is_users = spec.env is not None and not spec.env.is_stock and not algorithm.source
        self._needs_child = beside_training and holds_one and is_users
        """Whether this process holds the one training environment that it is allowed."""

    def _check(self, count: int) -> None:
        levers = "evaluation_duration or --episodes"
        check_memory(count * _EPISODE_BYTES, f"The results of {count:,} episodes", levers)
        if not self._can_play and len(self._policies) > 1:
            raise ConfigError("Evaluating several policies needs a source with `reports_episodes`.")
        if not self._can_play:
            raise ConfigError("Evaluation needs an environment. Give `env`, or --env.")

    def evaluate(self, episodes: int | None, seed: int | None, explore: bool) -> dict[str, Any]:
        count = self._spec.settings.evaluation_duration if episodes is None else episodes
        timestep = next(iter(self._policies.values())).timestep
        if not isinstance(count, int | np.integer) or count < 1:
            raise ConfigError(f"episodes must be a whole number above 0, not {episodes!r}.")
        self._check(int(count))
        if seed is None:
            seed = self._spec.stream(_EVALUATION_STREAM, timestep)
        elif not isinstance(seed, int | np.integer) or seed < 0:
            raise ConfigError(f"seed must be a whole number, 0 or more, not {seed!r}.")
        job = timestep, int(count), int(seed), explore
        own = partial(ActorSpec, _ROLE, 0, remote=False)
        if self._needs_child and not self._actors:
            self._actors = [self._supervisor.start_child(own(partial(self._build, 0)))]
        with numpy_threads(1), ExitStack() as stack:
            if not (actors := self._actors):
                built = {key: policy.architecture for key, policy in self._policies.items()}
                here = LocalActor(own(partial(Player, self._spec, built, *job[1:3], 0)))
                actors = [stack.enter_context(closing(here))]
            played = self._spread(actors, *job)
        return summarise(played, self._policies) | {"episodes": len(played)}

    def _spread(
        self, actors: Sequence[Actor], timestep: int, count: int, seed: int, explore: bool
    ) -> list[Episode]:
        weights: Any = {key: policy.snapshot() for key, policy in self._policies.items()}
        weights = self._supervisor.share(weights) if actors[0].spec.remote else weights
        replay = self._spec.env_calls.replay()
        if replay and actors[0].spec.remote:
            replay = self._supervisor.portable(replay)
        elif replay and self._needs_child:
            replay = partial(call_shipped, ship(cloudpickle, replay, [replay], same_files=True))
        rest = explore, self._supervisor.budget, replay
        each, more = divmod(count, len(actors))
        firsts = [i * each + min(i, more) for i in range(len(actors) + 1)]
        calls = [
            (actor, "play", (weights, timestep, end - first, seed + first, *rest))
            for actor, (first, end) in zip(actors, pairwise(firsts), strict=True)
            if end > first
        ]
        played: dict[int, list[Episode]] = {}
        while waiting := [i for i in range(len(calls)) if i not in played]:
            answers = self._supervisor.call_all([calls[i] for i in waiting], allowance=0)
            played |= {i: x for i, x in zip(waiting, answers, strict=True) if x is not None}
        return [episode for i in range(len(calls)) for episode in played[i]]

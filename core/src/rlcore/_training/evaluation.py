"""Evaluation: in this process, in a child process, or on remote workers."""

import logging
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from rlcore._actors.subprocess_actor import Subprocess
from rlcore._actors.supervisor import Supervisor
from rlcore._base.errors import ConfigError, WorkerError
from rlcore._policy.acting import ActingPolicy
from rlcore._rollout.episodes import Episode, summarise
from rlcore._rollout.playing import Player
from rlcore._settings.base import Settings
from rlcore.interfaces.actors import ActorSpec

_EVALUATION_STREAM = 2


def evaluation_specs(settings: Settings, build: Any = None) -> list[ActorSpec]:
    """Evaluation workers are numbered on from the training workers. They act on the CPU."""
    first, cpus = settings.num_workers + 1, settings.num_cpus_per_worker
    return [
        ActorSpec("evaluation worker", index, build and partial(build, index), num_cpus=cpus)
        for index in range(first, first + settings.evaluation_num_workers)
    ]


class Evaluator:
    """Without a supervisor it serves a loaded policy, in this process."""

    def __init__(self, policy: ActingPolicy, supervisor: Supervisor | None = None) -> None:
        self._policy, self._supervisor = policy, supervisor
        self._blueprint = blueprint = policy.architecture.blueprint
        settings = blueprint.settings
        if blueprint.env is None and (
            settings.evaluation_interval or settings.evaluation_num_workers
        ):
            self._refuse()
        spaces = policy.observation_space, policy.action_space
        self._build = partial(Player.remote, blueprint, spaces)
        self._remotes = (
            supervisor.start(evaluation_specs(settings, self._build)) if supervisor else []
        )
        self._child: Subprocess | None = None

    def _refuse(self) -> None:
        raise ConfigError("Evaluation needs an environment. Give `env`, or --env.")

    def _needs_child(self) -> bool:
        """Whether this process holds the one training environment that it is allowed."""
        blueprint, settings = self._blueprint, self._blueprint.settings
        assert blueprint.env is not None
        holds_one = self._supervisor and not settings.num_workers and not blueprint.algorithm.source
        return bool(holds_one) and settings.num_envs_per_worker == 1 and not blueprint.env.is_stock

    def evaluate(self, episodes: int | None, seed: int | None, explore: bool) -> dict[str, Any]:
        blueprint, policy = self._blueprint, self._policy
        if blueprint.env is None:
            self._refuse()
        count = blueprint.settings.evaluation_duration if episodes is None else episodes
        if not isinstance(count, int | np.integer) or count < 1:
            raise ConfigError(f"episodes must be a whole number above 0, not {episodes!r}.")
        if seed is None:
            seed = blueprint.stream(_EVALUATION_STREAM, policy.timestep)
        elif not isinstance(seed, int | np.integer) or seed < 0:
            raise ConfigError(f"seed must be a whole number, 0 or more, not {seed!r}.")
        job = policy.snapshot(), policy.timestep, int(count), int(seed), explore
        if self._remotes:
            played = self._spread(*job)
        else:
            played = self._in_child(job) if self._needs_child() else self._here(job)
        rewards = [episode.total_reward for episode in played]
        lengths = [episode.length for episode in played]
        summary = summarise(rewards, lengths, (episode.custom_metrics for episode in played))
        return summary | {"episodes": len(played)}

    def _here(self, job: tuple[Any, ...]) -> Sequence[Episode]:
        with closing(Player(self._policy.architecture)) as player:
            return player.play(*job) or []

    def _in_child(self, job: tuple[Any, ...]) -> Sequence[Episode]:
        """A child that dies or hangs is replaced as a worker is, and the episodes start again."""
        assert self._supervisor is not None
        budget, limit = self._supervisor.budget, self._supervisor.limit
        restarts = self._blueprint.settings.max_worker_restarts
        played: list[Episode] | None = None
        while played is None:
            code = self._blueprint.users_code()
            self._child = self._child or Subprocess(partial(self._build, 0), code)
            try:
                played = self._child.call("play", *job, budget, limit=limit)
            except BaseException as error:
                self.close()
                if not isinstance(error, WorkerError) or not restarts:
                    raise
                restarts -= 1
                logging.getLogger("rlcore").warning("%s Evaluating again in a new one.", error)
        return played

    def _spread(
        self, weights: Any, timestep: int, count: int, seed: int, explore: bool
    ) -> Sequence[Episode]:
        assert self._supervisor is not None
        shared, budget = self._supervisor.share(weights), self._supervisor.budget
        shares = [share for share in np.array_split(range(count), len(self._remotes)) if len(share)]
        calls = {
            i: (
                actor,
                "play",
                (shared, timestep, len(share), seed + int(share[0]), explore, budget),
            )
            for i, (actor, share) in enumerate(zip(self._remotes, shares, strict=False))
        }
        played: dict[int, list[Episode]] = {}
        while waiting := [i for i in calls if i not in played]:
            answers = self._supervisor.call_all([calls[i] for i in waiting], allowance=0)
            played |= {i: x for i, x in zip(waiting, answers, strict=True) if x is not None}
        return [episode for i in calls for episode in played[i]]

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

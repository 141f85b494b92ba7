"""The worker set: it hands out weights, and keeps count of what comes back."""

import logging
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rlcore._actors.supervisor import Supervisor
from rlcore._base.errors import ConfigError
from rlcore._base.timers import Timers
from rlcore._base.types import Columns
from rlcore._data.fragments import unpack
from rlcore._policy.learning import LearningPolicy
from rlcore._rollout.episodes import EpisodeWindow, Finished
from rlcore._rollout.signs import Signs
from rlcore._rollout.spec import Blueprint
from rlcore._rollout.worker import Published, Report, RolloutWorker
from rlcore._settings.base import Settings
from rlcore.interfaces.actors import Actor, ActorSpec
from rlcore.interfaces.worker_set import Delivery, Result, WorkerSet

_FIRST_WAVE = 4
"""Workers that tell the spaces, so that a run is refused before all the others start."""


def worker_spec(settings: Settings, role: str, index: int, build: Any) -> ActorSpec:
    cpus, gpus = settings.num_cpus_per_worker, settings.worker_gpus
    return ActorSpec(role, index, build, num_cpus=cpus, num_gpus=gpus)


@dataclass
class _Member:
    actor: Actor
    generation: int = -1
    version: int = -1
    """The publication that this generation of the actor was last sent."""


class RolloutWorkerSet(WorkerSet):
    """Building it starts the first workers, which tell the spaces. `attach` starts the rest."""

    def __init__(
        self, blueprint: Blueprint, supervisor: Supervisor, timers: Timers, resumed_at: int
    ) -> None:
        settings = blueprint.settings
        self._blueprint, self._supervisor, self._timers = blueprint, supervisor, timers
        self._resumed_at = resumed_at
        self.episodes = EpisodeWindow(settings.metrics_num_episodes_for_smoothing)
        self._lags: list[int] = []
        self._arrived: deque[tuple[int, Report, Any]] = deque()
        self._members: dict[int, _Member] = {}
        self._version = 0
        self._local = RolloutWorker(blueprint, 0, settings.num_workers, resumed_at, 0)
        spec = ActorSpec("worker", 0, lambda _: self._local, remote=False)
        (local,) = supervisor.start([spec])
        if settings.num_workers:
            described = self._start(min(settings.num_workers, _FIRST_WAVE))
        else:
            self._members[0], described = _Member(local), self._local.describe()
        self.observation_space, self.action_space, self.envs_per_worker = described
        if parts := next(iter(self._members.values())).actor.call("left_out", allowance=0):
            logging.getLogger("rlcore").warning(
                "No network can take the observation's %s, so it is left out. observation_keys "
                "picks the parts to use.",
                " or ".join(parts),
            )

    def _start(self, count: int) -> tuple[Any, Any, int]:
        before = self.remote_workers()
        total = max(len(before) + count, self._blueprint.settings.num_workers)
        specs = [
            worker_spec(
                self._blueprint.settings,
                "worker",
                index,
                partial(RolloutWorker.remote, self._blueprint, index, total, self._resumed_at),
            )
            for index in range(len(before) + 1, len(before) + count + 1)
        ]
        actors = before[:1] + self._supervisor.start(specs)
        calls = [(actor, "describe", ()) for actor in actors]
        first, *others = self._supervisor.call_all(calls, allowance=0)
        for actor, other in zip(actors[1:], others, strict=True):
            if other[:2] != first[:2]:
                raise ConfigError(
                    f"The spaces differ: {first[:2]} on {actors[0].spec.name}, but {other[:2]} on "
                    f"{actor.spec.name}. Every worker's environment needs the same."
                )
        self._members.pop(0, None)
        self._members |= {actor.spec.index: _Member(actor) for actor in actors[-count:]}
        return first[0], first[1], first[2]

    def attach(self, policy: LearningPolicy, watch: Callable[[Finished, Signs], None]) -> None:
        """`watch` is told of every fragment."""
        if missing := self._blueprint.settings.num_workers - len(self.remote_workers()):
            self._start(missing)
        self._policy, self._watch = policy, watch
        self._local.attach(policy)
        self.sync_weights()

    def local_worker(self) -> RolloutWorker:
        return self._local

    def remote_workers(self) -> list[Actor]:
        return [member.actor for index, member in self._members.items() if index]

    def add_workers(self, count: int) -> None:
        if not isinstance(count, int) or count < 0:
            raise ConfigError(f"add_workers takes a whole number of workers, not {count!r}.")
        if count:
            while 0 in self._members and self._members[0].actor.pending:
                self._supervisor.poll(0)
            self._start(count)
            self._local.close()

    def foreach_worker(
        self, fn: Callable[[RolloutWorker], Result], *, timeout_seconds: float | None = None
    ) -> list[Result]:
        timeout = math.inf if timeout_seconds is None else timeout_seconds
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ConfigError(f"timeout_seconds must be a number above 0, not {timeout!r}.")
        self.follow_edits()
        results = [fn(self._local)]
        if remotes := self.remote_workers():
            # The weights always go along, so that the call can be repeated on a replacement.
            arguments = self._shared(), self._policy.timestep, self._supervisor.portable(fn)
            calls = [(actor, "apply", arguments) for actor in remotes]
            results += self._supervisor.call_all(calls, allowance=math.inf, timeout=timeout)
        return results

    def sync_weights(self) -> None:
        with self._timers.stage("sync"):
            self._policy.fold(observations=True)
            self._published: Published = self._policy.snapshot(), self._policy.num_updates
            self._reference: Any = None
            self._edits = self._policy.edits
            self._version += 1

    def follow_edits(self) -> None:
        """Publish weights that were set from outside, and make every worker take them."""
        if self._edits != self._policy.edits:
            self.sync_weights()
            for member in self._members.values():
                member.generation = -1

    def _shared(self) -> Any:
        if self._reference is None:
            with self._timers.stage("sync"):
                self._reference = self._supervisor.share(self._published)
        return self._reference

    def idle(self, depth: int = 1) -> list[int]:
        waiting = [index for index, _, _ in self._arrived]
        return [
            index
            for index, member in self._members.items()
            if member.actor.ready
            and member.actor.pending + waiting.count(index) < (depth if index else 1)
        ]

    def request(
        self,
        worker_index: int,
        *,
        task: Callable[[RolloutWorker, Columns], Any] | None = None,
        refresh: bool = True,
        by_reference: bool = False,
    ) -> None:
        member, weights = self._members[worker_index], None
        actor = member.actor
        if member.generation != actor.generation or (refresh and member.version != self._version):
            member.generation, member.version = actor.generation, self._version
            weights = self._shared() if worker_index else self._published

        def arrived(report: Report | None, payload: Any) -> bool:
            if report is None:
                self.request(worker_index, task=task, refresh=False, by_reference=by_reference)
            else:
                self._arrived.append((worker_index, report, payload))
            return report is not None

        budget = self._supervisor.budget if worker_index else math.inf
        actor.send(
            *("sample", weights, self._policy.timestep, budget, task),
            then=arrived if by_reference else lambda pair: arrived(*pair),
            by_reference=by_reference,
        )

    def collect(self, timeout: float = 1.0, limit: int | None = None) -> list[Delivery]:
        if not self._arrived:
            self._supervisor.poll(timeout)
        count = len(self._arrived) if limit is None else min(limit, len(self._arrived))
        return [self._count(*self._arrived.popleft()) for _ in range(count)]

    def _count(self, index: int, report: Report, payload: Any) -> Delivery:
        self._policy.timestep += report.steps
        self.episodes.add(report.finished)
        self._watch(report.finished, report.signs)
        self._lags.append(self._policy.num_updates - report.num_updates)
        self._policy.observe(report.measured)
        # Workers run side by side, so their times count as the mean worker's.
        for stage, seconds in report.seconds.items():
            self._timers.add(stage, seconds / len(self._members))
        return Delivery(index, payload, report.steps, report.num_updates)

    def sample(self) -> list[Columns]:
        while not self._arrived:
            for index in self.idle():
                self.request(index)
            self._supervisor.poll(1.0)
        while any(m.actor.ready and m.actor.pending for m in self._members.values()):
            self._supervisor.poll(1.0)
        self._arrived = deque(sorted(self._arrived, key=lambda arrival: arrival[0]))
        return [unpack(delivery.payload) for delivery in self.collect()]

    def take_lag(self) -> dict[str, float]:
        """How many updates behind the learner the fragments were on arrival, since last asked."""
        lags, self._lags = self._lags or [0], []
        return {"mean": sum(lags) / len(lags), "max": max(lags)}

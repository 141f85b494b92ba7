"""The worker set: it hands out weights, and keeps count of what comes back."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rlcore._actors.supervisor import Supervisor
from rlcore._base.errors import ConfigError
from rlcore._base.timers import Timers
from rlcore._base.types import Columns
from rlcore._data.fragments import unpack
from rlcore._data.parts import report_left_out
from rlcore._policy.learning import LearningPolicy
from rlcore._rollout.addons import add_on, each_addon
from rlcore._rollout.env_calls import on_each
from rlcore._rollout.episodes import EpisodeWindow
from rlcore._rollout.measuring import Measurer
from rlcore._rollout.spec import RunSpec
from rlcore._rollout.worker import Published, Report, RolloutWorker
from rlcore._settings.base import Settings
from rlcore._settings.schedule import Clock
from rlcore.interfaces.actors import Actor, ActorSpec
from rlcore.interfaces.coordinator import Coordinator
from rlcore.interfaces.episodes import Episode
from rlcore.interfaces.source import PolicySpaces
from rlcore.interfaces.worker_set import Delivery, Result, WorkerSet

_FIRST_WAVE = 4
"""Workers that tell the spaces, so that a run is refused before all the others start."""


def worker_spec(settings: Settings, index: int, build: Any = None) -> ActorSpec:
    cpus, gpus = settings.num_cpus_per_worker, settings.worker_gpus
    return ActorSpec("worker", index, build, num_cpus=cpus, num_gpus=gpus)


@dataclass
class _Member:
    actor: Actor
    generation: int = -1
    version: int = -1
    """The publication that this generation of the actor was last sent."""
    news: Any = None
    replayed: int = -1
    """The generation of the actor whose environments have had what `foreach_env` has set."""


class RolloutWorkerSet(WorkerSet):
    """The built-in worker set, whose remote workers are on Ray. A subclass may replace any method.

    The trainer calls `open`, builds the policies, calls `attach`, and in the end `close`.
    """

    def __init__(self, spec: RunSpec, supervisor: Supervisor, timers: Timers, clock: Clock) -> None:
        self._spec, self._supervisor, self._timers, self._clock = spec, supervisor, timers, clock
        self._resumed_at = clock.timestep
        self.episodes = EpisodeWindow(spec.settings.metrics_num_episodes_for_smoothing)
        self._lags: list[int] = []
        self._arrived: deque[tuple[int, Report, Sequence[Any]]] = deque()
        self._members: dict[int, _Member] = {}
        self._version = 0
        self._news: tuple[Any, Any] = None, None
        """The coordinator's latest that has been shared, and its reference."""

    def open(self) -> None:
        """Start the first workers, which tell the spaces."""
        spec, supervisor, count = self._spec, self._supervisor, self._spec.settings.num_workers
        self._local = RolloutWorker(spec, 0, count, self._resumed_at, 0)
        (local,) = supervisor.start([ActorSpec("worker", 0, lambda _: self._local, remote=False)])
        if count:
            described = self._start(min(count, _FIRST_WAVE))
        else:
            self._members[0], described = _Member(local), self._local.description()
        self.spaces: dict[str, PolicySpaces]
        self.spaces, self.envs_per_worker, left_out, coordinator = described
        self.coordinator: Coordinator = coordinator or Coordinator()
        if left_out:
            is_saved = spec.saved.keys() >= self.spaces.keys() and not spec.settings.initial_weights
            is_new = not (is_saved or self._resumed_at)
            report_left_out(left_out, next(iter(self.spaces.values()))[0], is_new=is_new)

    def start_workers(self, specs: Sequence[ActorSpec]) -> Sequence[Actor]:
        """Build the workers from 1 on. One in this process needs a spec that is not `remote`."""
        return self._supervisor.start(specs)

    def poll(self, timeout: float) -> None:
        """Hand over the answers of the run's actors, waiting up to `timeout` for the first."""
        self._supervisor.poll(timeout)

    def close(self) -> None:
        """End the workers that a subclass has started. The trainer ends the others."""

    def _start(self, count: int) -> Any:
        before, settings = self.remote_workers(), self._spec.settings
        total = max(len(before) + count, settings.num_workers)
        build = partial(RolloutWorker.remote, self._spec)
        specs = [
            worker_spec(settings, index, partial(build, index, total, self._resumed_at))
            for index in range(len(before) + 1, len(before) + count + 1)
        ]
        actors = [*before[:1], *self.start_workers(specs)]
        described = self._supervisor.call_all([(x, "description", ()) for x in actors], allowance=0)
        first, *others = ([(key, *x[:2]) for key, x in each[0].items()] for each in described)
        for actor, other in zip(actors[1:], others, strict=True):
            if other != first:
                raise ConfigError(
                    f"The spaces differ: {first} on {actors[0].spec.name}, but {other} on "
                    f"{actor.spec.name}. Every worker's environment needs the same."
                )
        self._members.pop(0, None)
        self._members |= {actor.spec.index: _Member(actor) for actor in actors[-count:]}
        return described[0]

    def attach(self, policies: Mapping[str, LearningPolicy]) -> None:
        """Start the other workers, take the run's policies, and give them their add-ons."""
        if missing := self._spec.settings.num_workers - len(self.remote_workers()):
            self._start(missing)
        self._policies = policies
        self._local.attach(policies)
        self.sync_weights()  # An add-on may call the workers as it is built.
        add_on(self._spec, policies, workers=self)
        self._measurers = {key: Measurer(policy) for key, policy in policies.items()}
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
                self.poll(0)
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
            first = remotes[0]
            arguments = self._weights_for(first), self._clock.timestep, self._portable(fn, first)
            calls = [(actor, "apply", arguments) for actor in remotes]
            results += self._supervisor.call_all(calls, allowance=math.inf, timeout=timeout)
        return results

    def foreach_env(
        self, fn: Callable[[Any], Result], *, unwrapped: bool = True, remember: bool | None = None
    ) -> list[Result]:
        for member in self._members.values():
            self._replay(member, member.actor.call)
        found = [x for each in self.foreach_worker(partial(on_each, fn, unwrapped)) for x in each]
        if self._spec.env_calls.add(fn, unwrapped, found, remember):
            self.change_level()
        return [result for result, _ in found]

    def _replay(self, member: _Member, send: Callable[..., Any]) -> None:
        if member.replayed != member.actor.generation:
            member.replayed = member.actor.generation
            if replay := self._spec.env_calls.replay():
                send("replay", self._portable(replay, member.actor))

    def _portable(self, fn: Callable[..., Any], actor: Actor) -> Callable[..., Any]:
        return self._supervisor.portable(fn) if actor.spec.remote else fn

    def measure(self, policy_id: str, fragment: Columns) -> None:
        self._policies[policy_id].observe(self._measurers[policy_id].measured(fragment))

    def change_level(self) -> None:
        # The episodes that are under way began on the old one.
        self.episodes.at_level = -self.envs_per_worker * len(self._members)

    def sync_weights(self) -> None:
        with self._timers.stage("sync"):
            self._published: Published = {}
            for key, policy in self._policies.items():
                policy.fold(observations=True)
                shared = {name: addon.shared for name, addon in policy.addons.items()}
                self._published[key] = policy.for_workers(), policy.num_updates, shared
            self._reference: Any = None
            self._edits = [policy.edits for policy in self._policies.values()]
            self._version += 1

    def follow_edits(self) -> None:
        """Publish weights that were set from outside, and make every worker take them."""
        if self._edits != [policy.edits for policy in self._policies.values()]:
            self.sync_weights()
            for member in self._members.values():
                member.generation = -1

    def _weights_for(self, actor: Actor) -> Any:
        if not actor.spec.remote:
            return self._published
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
        actor, news = member.actor, None
        if actor.ready:
            self._replay(member, actor.send)
        if member.generation != actor.generation or member.news is not self.coordinator.news:
            news = member.news = self.coordinator.news
            if actor.spec.remote and news is not None:
                if self._news[0] is not news:
                    self._news = news, self._supervisor.share(news)
                news = self._news[1]
        if member.generation != actor.generation or (refresh and member.version != self._version):
            member.generation, member.version = actor.generation, self._version
            weights = self._weights_for(actor)

        def arrived(report: Report | None, *payloads: Any) -> bool:
            if report is None:
                self.request(worker_index, task=task, refresh=False, by_reference=by_reference)
            else:
                self._arrived.append((worker_index, report, payloads))
            return report is not None

        budget = self._supervisor.budget if worker_index else math.inf
        actor.send(
            *("sample", weights, self._clock.timestep, budget, task, news),
            then=arrived if by_reference else lambda answer: arrived(*answer),
            by_reference=by_reference * len(self._policies),
        )

    def collect_by_policy(
        self, timeout: float = 1.0, limit: int | None = None
    ) -> list[tuple[str, Delivery]]:
        if not self._arrived:
            self.poll(timeout)
        count = len(self._arrived) if limit is None else min(limit, len(self._arrived))
        return [pair for _ in range(count) for pair in self._count(*self._arrived.popleft())]

    def count(self, steps: int, episodes: Sequence[Episode], notes: Any = None) -> None:
        self._clock.timestep += steps
        self.episodes.add(episodes)
        for label, addon in each_addon(self._policies):
            addon.count(notes[label] if notes else None, episodes)

    def _count(self, index: int, report: Report, payloads: Any) -> Iterator[tuple[str, Delivery]]:
        self.count(report.steps, report.episodes, report.addon_notes)
        self.coordinator.count(report.notes)
        # Workers run side by side, so their times count as the mean worker's.
        for stage, seconds in report.seconds.items():
            self._timers.add(stage, seconds / len(self._members))
        for (key, policy), payload in zip(self._policies.items(), payloads, strict=True):
            if share := report.shares.get(key):
                self._lags.append(policy.num_updates - share.num_updates)
                policy.observe(share.measured)
                yield key, Delivery(index, payload, share.steps, share.num_updates)

    def sample_by_policy(self) -> list[tuple[str, Columns]]:
        while not self._arrived:
            for index in self.idle():
                self.request(index)
            self.poll(1.0)
        while any(m.actor.ready and m.actor.pending for m in self._members.values()):
            self.poll(1.0)
        self._arrived = deque(sorted(self._arrived, key=lambda arrival: arrival[0]))
        return [(key, unpack(delivery.payload)) for key, delivery in self.collect_by_policy()]

    def collect(self, timeout: float = 1.0, limit: int | None = None) -> list[Delivery]:
        self._need_one_policy("collect")
        return [delivery for _, delivery in self.collect_by_policy(timeout, limit)]

    def sample(self) -> list[Columns]:
        self._need_one_policy("sample")
        return [fragment for _, fragment in self.sample_by_policy()]

    def _need_one_policy(self, method: str) -> None:
        if len(trained := list(filter(self._spec.multiagent.trains, self._policies))) > 1:
            raise ConfigError(
                f"This run has the policies {', '.join(trained)}, and workers.{method} "
                f"serves only one. Its optimizer must call workers.{method}_by_policy."
            )

    def take_lag(self) -> dict[str, float]:
        """How many updates behind the learner the fragments were on arrival, since last asked."""
        lags, self._lags = self._lags or [0], []
        return {"mean": sum(lags) / len(lags), "max": max(lags)}

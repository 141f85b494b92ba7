"""The rollout worker, which is the same class in the driver and on Ray."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from rlcore._base.machine import usable_cores
from rlcore._base.process import GlobalStreams
from rlcore._base.types import Columns, Weights
from rlcore._data.fragments import pack
from rlcore._data.spaces import Spaces
from rlcore._policy.acting import ActingPolicy
from rlcore._policy.architecture import Architecture
from rlcore._policy.filters import Measured
from rlcore._policy.learning import LearningPolicy, find_devices
from rlcore._policy.reward_filter import RewardMeter, limited
from rlcore._rollout.episodes import Finished
from rlcore._rollout.sampler import Sampler
from rlcore._rollout.signs import Signs, signs_of
from rlcore._rollout.spec import Blueprint
from rlcore.interfaces.exploration import ExplorationContext
from rlcore.interfaces.policy import DEFAULT_POLICY_ID, Policy, TrainablePolicy
from rlcore.interfaces.source import Source, SourceContext

Result = TypeVar("Result")
Published = tuple[Weights, int]
"""Weights, and how many updates they have seen."""
_SAMPLING_STREAM = 1


@dataclass(slots=True)
class Report:
    """What the driver learns about a fragment without opening it."""

    steps: int
    num_updates: int
    finished: Finished
    seconds: dict[str, float]
    measured: Measured = field(default_factory=Measured)
    signs: Signs = field(default_factory=Signs)


class RolloutWorker:
    """Holds a source and a policy. The local worker of a run with remote ones has no source."""

    def __init__(
        self, blueprint: Blueprint, index: int, num_workers: int, epoch: int, generation: int
    ) -> None:
        """`epoch`, the timestep of a resume, and `generation` give a successor new streams."""
        self.worker_index, self.num_workers = index, num_workers
        self._blueprint, settings = blueprint, blueprint.settings
        self._seed = blueprint.stream(_SAMPLING_STREAM, index, epoch, generation)
        self._learner: LearningPolicy | None = None
        self._num_updates, self._busy = 0, 0.0
        self._meter = RewardMeter(settings.gamma)
        self._repeated: tuple[Report, Columns] | None = None
        self.source: Source | None = None
        if num_workers and not index:
            return
        is_users = blueprint.env is not None and not blueprint.env.is_stock
        self._streams = GlobalStreams(self._seed) if is_users else nullcontext()
        context = SourceContext(
            settings, blueprint.env, index, num_workers, self._seed, blueprint.setup
        )
        if blueprint.algorithm.source:
            self.source = blueprint.algorithm.source(context)
        else:
            assert blueprint.env is not None
            on_episode = blueprint.bound_callbacks.on_episode_end
            threads = max(int(settings.num_cpus_per_worker), 1) if index else usable_cores()
            with self._streams:
                envs = blueprint.env.open(settings.num_envs_per_worker, index, threads)
            self.source = Sampler(envs, context, on_episode)

    @classmethod
    def remote(cls, *arguments: Any) -> "RolloutWorker":
        """A worker with a policy of its own, which waits for weights."""
        worker = cls(*arguments)
        try:
            blueprint, device = worker._blueprint, None
            spaces = Spaces(*worker.describe()[:2], blueprint.settings)
            if blueprint.settings.worker_gpus and blueprint.needs_framework(spaces):
                device = find_devices(blueprint.load_backend(), 1, False, blueprint.settings)[0]
            worker._equip(Architecture(blueprint, spaces, threads=1), device)
        except BaseException:
            worker.close()
            raise
        return worker

    def attach(self, learner: LearningPolicy) -> None:
        """Make this the local worker of a trainer."""
        self._learner = learner
        if self.source:
            self._equip(learner.architecture, learner.devices[0])

    def _equip(self, architecture: Architecture, device: Any) -> None:
        width = self.describe()[2]
        context = ExplorationContext(
            architecture.spaces, self.worker_index, self.num_workers, width
        )
        self._acting = ActingPolicy(architecture, context, self._seed + 2**32, device=device)

    def describe(self) -> tuple[Any, Any, int]:
        """The observation space, the action space and the width of a fragment."""
        assert self.source is not None
        return self.source.observation_space, self.source.action_space, self.source.num_envs

    def left_out(self) -> list[str]:
        """The parts of the observation that no network can take."""
        return self.source.envs.left_out if isinstance(self.source, Sampler) else []

    def get_policy(self) -> Policy:
        """The learner for the local worker, and the acting copy for a remote one."""
        return self._acting if self.worker_index or not self._learner else self._learner

    def foreach_trainable_policy(self, fn: Callable[[Any, str], Result]) -> list[Result]:
        return [fn(self.get_policy(), DEFAULT_POLICY_ID)]

    def trainable_policy(self) -> TrainablePolicy:
        """A policy that can compute gradients here, with this worker's weights."""
        if self._learner is None:
            gpus = int(self._blueprint.settings.worker_gpus > 0)
            self._learner = LearningPolicy(self._acting.architecture, self._seed, gpus)
            self._learner.adopt(self._acting.snapshot())
            self._learner.timestep = self._acting.timestep
        return self._learner

    def _receive(self, published: Published | None, timestep: int) -> None:
        mirrors = [self._acting, self._learner] if self.worker_index else [self._acting]
        for policy in filter(None, mirrors):
            policy.timestep = timestep
            if published:
                policy.adopt(published[0])
        if published:
            self._num_updates = published[1]

    def apply(
        self, published: Published | None, timestep: int, fn: Callable[["RolloutWorker"], Result]
    ) -> Result:
        self._receive(published, timestep)
        return fn(self)

    def sample(
        self,
        published: Published | None,
        timestep: int,
        budget: float,
        task: Callable[["RolloutWorker", Columns], Any] | None,
    ) -> tuple[Report | None, Any]:
        """Return a report and its payload, or (None, None) when `budget` seconds were too few."""
        began = perf_counter()
        self._receive(published, timestep)
        if self._repeated:
            report, fragment = self._repeated
        else:
            assert self.source is not None
            if not self._busy:
                self._sampled_with = self._num_updates
            with self._streams:
                drawn = self.source.sample(self._acting, began + budget)
            if drawn is None:
                self._busy += perf_counter() - began
                return None, None
            report, fragment = self._complete(drawn, began)
        if task is None:
            return report, fragment
        began = perf_counter()
        payload = task(self, fragment)
        report.seconds["learn"] = perf_counter() - began
        return report, payload

    def _complete(self, fragment: Columns, began: float) -> tuple[Report, Columns]:
        settings = self._blueprint.settings
        steps = int(np.count_nonzero(fragment["valid"]))
        drawing = self._busy + perf_counter() - began
        plays = isinstance(self.source, Sampler)
        signs = signs_of(fragment, self._acting.spaces.actions) if plays else Signs()
        fragment, measured = self._processed(fragment)
        if settings.compress_observations:
            fragment = pack(fragment)
        finished, env_seconds = Finished(), drawing
        if isinstance(self.source, Sampler):
            finished, env_seconds = self.source.finished, self.source.env_seconds
        seconds = {"env": env_seconds, "act": self._busy + perf_counter() - began - env_seconds}
        self._busy = 0.0
        if settings.fake_sampler:
            self._repeated = Report(steps, self._sampled_with, Finished(), {}), fragment
        return Report(steps, self._sampled_with, finished, seconds, measured, signs), fragment

    def _processed(self, fragment: Columns) -> tuple[Columns, Measured]:
        """Run the algorithm's `postprocess` on a fragment, and measure it."""
        policy, algorithm = self._acting, self._blueprint.algorithm
        filters, weights = policy.architecture.filters, policy.snapshot()
        observations = filters.observations.measure(weights, fragment)
        postprocess = algorithm.postprocess or (lambda same, _: same)
        if not filters.rewards:
            return postprocess(fragment, policy), Measured(observations)
        given = fragment | {"rewards": limited(weights, fragment["rewards"])}
        rewards, recorded = given["rewards"], {}
        if not filters.rewards.has_measured(weights) and rewards.any():
            # The learner has no scale yet, and values beside these rewards need one like theirs.
            if first := RewardMeter(policy.settings.gamma).measure(weights, fragment, rewards):
                provisional = dict(weights)
                filters.rewards.merge(provisional, first)
                self._receive((provisional, self._num_updates), policy.timestep)
            if recorded := {name: given[name] for name in algorithm.record if name in given}:
                given |= {k: x for k, x in policy.evaluate_batch(given).items() if k in recorded}
        made = postprocess(given, policy)
        if policy.snapshot() is not weights:
            self._receive((weights, self._num_updates), policy.timestep)
        made = made | {name: x for name, x in recorded.items() if name in made}
        if "rewards" in made and np.shape(made["rewards"]) == rewards.shape:
            rewards = made["rewards"]  # An algorithm may train on rewards of its own making.
        return made, Measured(observations, self._meter.measure(weights, fragment, rewards))

    def close(self) -> None:
        source, self.source = self.source, None
        if source:
            source.close()

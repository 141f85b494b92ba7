"""The rollout worker, which is the same class in the driver and on Ray."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.process import GlobalStreams
from rlcore._base.types import Columns, Weights
from rlcore._data.fragments import pack
from rlcore._data.parts import as_trained
from rlcore._policy.acting import ActingPolicy
from rlcore._policy.architecture import Architecture
from rlcore._policy.filters import Measured
from rlcore._policy.learning import LearningPolicy, find_devices
from rlcore._policy.spec import salt
from rlcore._rollout.addons import add_on, close_addons, each_addon, source_columns
from rlcore._rollout.measuring import Measurer
from rlcore._rollout.sources import env_source
from rlcore._rollout.spec import RunSpec
from rlcore._settings.schedule import Clock
from rlcore.interfaces.coordinator import Coordinator
from rlcore.interfaces.episodes import Episode
from rlcore.interfaces.exploration import ExplorationContext
from rlcore.interfaces.policy import Policy, TrainablePolicy, pick_policy
from rlcore.interfaces.source import PolicySpaces, Source
from rlcore.interfaces.worker_set import Result

Published = dict[str, tuple[Weights, int, Mapping[str, Any]]]
"""Each policy's weights, how many updates they have seen, and what its add-ons share."""
_SAMPLING_STREAM = 1


class Share(NamedTuple):
    """What the driver learns about one policy's fragment."""

    steps: int
    num_updates: int
    measured: Measured = Measured()


class Report(NamedTuple):
    steps: int
    shares: dict[str, Share]
    episodes: Sequence[Episode]
    seconds: dict[str, float]
    notes: Any = None
    addon_notes: Mapping[str, Any] = {}


class Description(NamedTuple):
    spaces: dict[str, PolicySpaces]
    num_envs: int
    left_out: Sequence[str]
    coordinator: Coordinator | None


class RolloutWorker:
    """Holds a source and its policies. The local worker of a run with remote ones has no source."""

    def __init__(
        self, spec: RunSpec, index: int, num_workers: int, epoch: int, generation: int
    ) -> None:
        """`epoch`, the timestep of a resume, and `generation` give a successor new streams."""
        self.worker_index, self.num_workers, self._spec = index, num_workers, spec
        self.callbacks = spec.bound_callbacks(index)
        self._seed = spec.stream(_SAMPLING_STREAM, index, epoch, generation)
        self._clock, self._busy = Clock(), 0.0
        """The clock shows the run's steps as of the latest request."""
        self._acting: dict[str, ActingPolicy] = {}
        self._learners: dict[str, LearningPolicy] = {}
        self._first_episode = secrets.randbits(31) << 32
        """So that no two workers' episodes have one number, in replay that outlives them."""
        self._num_updates: dict[str, int] = {}
        self._serving: str | None = None
        self._repeated: tuple[Report, dict[str, Columns]] | None = None
        self.source: Source | None = None
        if num_workers and not index:
            return
        is_users = spec.env is not None and not spec.env.is_stock
        self._streams = GlobalStreams(self._seed) if is_users else nullcontext()
        context = spec.context(index, num_workers, self._seed, 0, self.callbacks.spectator)
        with self._streams:
            self.source = (spec.policy.algorithm.source or env_source)(context)

    @classmethod
    def remote(cls, spec: RunSpec, *arguments: Any) -> "RolloutWorker":
        """A worker with policies of its own, which wait for weights."""
        worker = cls(spec, *arguments)
        try:
            worker._equip()
        except BaseException:
            worker.close()
            raise
        return worker

    def attach(self, learners: Mapping[str, LearningPolicy]) -> None:
        """Make this the local worker of a trainer."""
        self._learners = dict(learners)
        if self.source:
            self._equip()

    def _equip(self) -> None:
        """Build the acting policies: beside the learners, on their architectures and devices."""
        assert self.source is not None
        shown = self.description().spaces
        self._spec = spec = self._spec.suited(shown)
        for key, spaces in shown.items():
            if learner := self._learners.get(key):
                architecture, device = learner.architecture, learner.devices[0]
            else:
                architecture, device = Architecture(spec.of(key), spaces, 1, key), None
                if spec.settings.worker_gpus and architecture.needs_framework:
                    device = find_devices(architecture.backend, 1, False, spec.settings)[0]
            place = architecture.spaces, self.worker_index, self.num_workers, spaces.width
            context, seed = ExplorationContext(*place), self._seed + 2**32 + 2**33 * sum(salt(key))
            self._acting[key] = ActingPolicy(architecture, context, seed, self._clock, device)
            self._acting[key].env = spec.env
        add_on(spec, self._acting, source=self.source)
        self._measurers = {key: Measurer(policy) for key, policy in self._acting.items()}
        for key, policy in self._acting.items():
            if columns := source_columns(policy):
                self.source.keep(key, columns)

    def description(self) -> Description:
        source = self.source
        assert source is not None
        found = source.spaces_by_policy()
        spaces = {key: self._spec.shown(key, x) for key, x in found.items()}
        if not spaces or not all(key and isinstance(key, str) for key in spaces):
            raise ConfigError(f"A source needs policies whose ids are text, not {list(spaces)}.")
        width = getattr(source, "num_envs", next(iter(spaces.values())).width)
        lost = {x for key in found for x in as_trained(found[key][0], spaces[key][0])[1]}
        return Description(spaces, width, [*source.left_out, *lost], source.coordinator())

    def get_policy(self, policy_id: str | None = None) -> Policy:
        """The learner on the local worker, and the acting copy on a remote one.

        Within a request's `task`, the default is the policy whose fragment it was given.
        """
        policies = self._acting if self.worker_index else self._learners
        return policies[pick_policy(policies, policy_id or self._serving, self._trained())]

    def _trained(self) -> list[str]:
        return list(filter(self._spec.multiagent.trains, self._acting or self._learners))

    def foreach_trainable_policy(self, fn: Callable[[Any, str], Result]) -> list[Result]:
        return [fn(self.get_policy(key), key) for key in self._trained()]

    def trainable_policy(self, policy_id: str | None = None) -> TrainablePolicy:
        """As `get_policy`, but one that can compute gradients here, with this worker's weights."""
        key = pick_policy(
            self._acting or self._learners, policy_id or self._serving, self._trained()
        )
        if key not in self._learners:
            acting, gpus = self._acting[key], int(self._spec.settings.worker_gpus > 0)
            self._learners[key] = LearningPolicy(acting.architecture, self._seed, self._clock, gpus)
            self._learners[key].adopt(acting.snapshot())
        return self._learners[key]

    def apply(
        self, published: Published | None, timestep: int, fn: Callable[["RolloutWorker"], Result]
    ) -> Result:
        self._receive(published, timestep)
        if self.source:
            self._before_turn()
        return fn(self)

    def _before_turn(self) -> None:
        for _, addon in each_addon(self._acting):
            addon.before_turn()

    def replay(self, calls: Callable[..., int]) -> None:
        """Give new environments what `foreach_env` has set on the others."""
        assert self.source is not None
        calls(self.source.environments(), 0)

    def _receive(self, published: Published | None, timestep: int) -> None:
        self._clock.timestep = timestep
        for key, (weights, self._num_updates[key], shared) in (published or {}).items():
            self._acting[key].adopt(weights)
            for name, value in shared.items():
                self._acting[key].addons[name].shared = value
            if self.worker_index and key in self._learners:
                self._learners[key].adopt(weights)

    def sample(
        self,
        published: Published | None,
        timestep: int,
        budget: float,
        task: Callable[["RolloutWorker", Columns], Any] | None,
        news: Any = None,
    ) -> tuple[Any, ...]:
        """A report, and each policy's payload. All are None if `budget` seconds were too few."""
        began = perf_counter()
        self._receive(published, timestep)
        if news is not None and self.source:
            self.source.receive(news)
        if not (drawn := self._repeated or self._draw(began, budget)):
            return (None,) * (1 + len(self._acting))
        report, payloads = drawn[0], dict(drawn[1])
        if task:
            began = perf_counter()
            for self._serving, fragment in drawn[1].items():
                payloads[self._serving] = task(self, fragment)
            self._serving, report.seconds["learn"] = None, perf_counter() - began
        return report, *map(payloads.get, self._acting)

    def _draw(self, began: float, budget: float) -> tuple[Report, dict[str, Columns]] | None:
        assert self.source is not None
        if not self._busy:
            self._sampled_with = dict(self._num_updates)
        with self._streams:
            self._before_turn()
            sampled = self.source.sample_by_policy(self._acting, began + budget)
            episodes = self.callbacks.ended(sampled.episodes) if sampled else []
        self._busy += (drawn := perf_counter()) - began
        if sampled is None:
            return None
        settings, shares, fragments, total = self._spec.settings, {}, {}, 0
        for key, fragment in sampled.fragments.items():
            if key not in self._acting:
                raise ConfigError(f"The source gave a fragment for {key!r}, which is no policy.")
            total += (steps := int(np.count_nonzero(fragment["valid"])))
            if not self._spec.multiagent.trains(key):
                continue
            if self.source.reports_episodes and "rewards" in fragment:
                fragment = self._measurers[key].completed(fragment)
            if "episode" in source_columns(self._acting[key]):
                fragment["episode"] = fragment["episode"] + np.int64(self._first_episode)
            fragment, measured = self._measurers[key].processed(fragment)
            fragments[key] = pack(fragment) if settings.compress_observations else fragment
            shares[key] = Share(steps, self._sampled_with[key], measured)
        steps = total if sampled.steps is None else int(sampled.steps)
        env = self._busy if sampled.env_seconds is None else sampled.env_seconds
        seconds, self._busy = {"env": env, "act": self._busy + perf_counter() - drawn - env}, 0.0
        if settings.fake_sampler:
            bare = {key: Share(*share[:2]) for key, share in shares.items()}
            self._repeated = Report(steps, bare, (), {}), fragments
        notes = {}
        for label, addon in each_addon(self._acting):
            notes[label], addon.notes = addon.notes, None
        return Report(steps, shares, episodes, seconds, sampled.notes, notes), fragments

    def close(self) -> None:
        source, self.source = self.source, None
        if source:
            with closing(source):
                close_addons(self._acting)
            # Each refers to its policy and the source, a cycle that would keep a simulator alive.
            for policy in self._acting.values():
                policy.addons = {}

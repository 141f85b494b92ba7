"""Finish a fragment, and measure it for the filters."""

import numpy as np

from rlcore._base.types import Columns
from rlcore._policy.acting import ActingPolicy
from rlcore._policy.filters import Measured
from rlcore._policy.reward_filter import RewardMeter, limited
from rlcore._rollout.addons import source_columns


class Measurer:
    """It serves one policy, on one worker or in the driver."""

    def __init__(self, policy: ActingPolicy) -> None:
        self._policy, self._meter = policy, RewardMeter(policy.settings.gamma)
        self._added = set(source_columns(policy))
        """The add-ons' columns."""

    def completed(self, fragment: Columns) -> Columns:
        """The fragment with the extras that the algorithm records, if its source left them out."""
        if missing := [name for name in self._policy.algorithm.record if name not in fragment]:
            found = self._policy.evaluate_batch(fragment)
            return fragment | {name: np.asarray(found[name], np.float32) for name in missing}
        return fragment

    def measured(self, fragment: Columns) -> Measured:
        filters, weights = self._policy.architecture.filters, self._policy.snapshot()
        rewards = None
        if filters.rewards:
            rewards = self._meter.measure(weights, fragment, limited(weights, fragment["rewards"]))
        return Measured(filters.observations.measure(weights, fragment), rewards)

    def _postprocessed(self, fragment: Columns) -> Columns:
        if not (postprocess := self._policy.algorithm.postprocess):
            return fragment
        made: Columns = postprocess(fragment, self._policy)
        if "episode" in self._added:  # Replay keeps the steps raw, and postprocesses each draw.
            return fragment | {name: x for name, x in made.items() if name == "priorities"}
        return made | {k: x for k, x in fragment.items() if k in self._added and k not in made}

    def processed(self, fragment: Columns) -> tuple[Columns, Measured]:
        """Run the add-ons and the algorithm's `postprocess` on a fragment, and measure it."""
        policy, algorithm = self._policy, self._policy.algorithm
        for addon in policy.addons.values():
            before, fragment = set(fragment), addon.on_fragment(fragment)
            self._added |= fragment.keys() - before
        filters, weights = policy.architecture.filters, policy.snapshot()
        observations = filters.observations.measure(weights, fragment)
        if not filters.rewards:
            return self._postprocessed(fragment), Measured(observations)
        given = fragment | {"rewards": limited(weights, fragment["rewards"])}
        rewards, recorded = given["rewards"], {}
        if not filters.rewards.has_measured(weights) and rewards.any():
            # The learner has no scale yet, and values beside these rewards need one like theirs.
            if first := RewardMeter(policy.settings.gamma).measure(weights, fragment, rewards):
                provisional = dict(weights)
                filters.rewards.merge(provisional, first)
                policy.adopt(provisional)
            if recorded := {name: given[name] for name in algorithm.record if name in given}:
                given |= {k: x for k, x in policy.evaluate_batch(given).items() if k in recorded}
        made = self._postprocessed(given)
        if policy.snapshot() is not weights:
            policy.adopt(weights)
        made = made | {name: x for name, x in recorded.items() if name in made}
        if "rewards" in made and np.shape(made["rewards"]) == rewards.shape:
            rewards = made["rewards"]  # An algorithm may train on rewards of its own making.
        return made, Measured(observations, self._meter.measure(weights, fragment, rewards))

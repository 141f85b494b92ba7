"""Finish a fragment, and measure what the driver must know of it without opening it."""

from typing import NamedTuple

import numpy as np

from rlcore._base.types import Columns
from rlcore._data.actions import ActionCodec
from rlcore._policy.acting import ActingPolicy
from rlcore._policy.filters import Measured
from rlcore._policy.reward_filter import RewardMeter, limited


class Signs(NamedTuple):
    rewards: tuple[float, ...] = ()
    """The lowest and the highest, before any limit."""
    box_values: int = 0
    at_bounds: int = 0


def signs_of(fragment: Columns, codec: ActionCodec) -> Signs:
    paid = fragment["rewards"][fragment["valid"] != 0]
    rewards = (float(paid.min()), float(paid.max())) if len(paid) else ()
    if not codec.num_reals:
        return Signs(rewards)
    reals = fragment["actions"][fragment["valid"]][:, codec.size - codec.num_reals :]
    width = codec.high - codec.low
    # tanh only comes close to a bound.
    near = np.where(width < 1e30, 0.005 * width, 0)
    at_bounds = ((reals <= codec.low + near) | (reals >= codec.high - near)) & (width > 0)
    return Signs(rewards, reals.size, int(np.count_nonzero(at_bounds)))


class Measurer:
    """It serves one policy on one worker."""

    def __init__(self, policy: ActingPolicy) -> None:
        self._policy, self._meter = policy, RewardMeter(policy.settings.gamma)

    def completed(self, fragment: Columns) -> Columns:
        """The fragment with the extras that the algorithm records, if its source left them out."""
        if missing := [name for name in self._policy.algorithm.record if name not in fragment]:
            found = self._policy.evaluate_batch(fragment)
            return fragment | {name: np.asarray(found[name], np.float32) for name in missing}
        return fragment

    def processed(self, fragment: Columns) -> tuple[Columns, Measured]:
        """Run the algorithm's `postprocess` on a fragment, and measure it for the filters."""
        policy, algorithm = self._policy, self._policy.algorithm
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
                policy.adopt(provisional)
            if recorded := {name: given[name] for name in algorithm.record if name in given}:
                given |= {k: x for k, x in policy.evaluate_batch(given).items() if k in recorded}
        made = postprocess(given, policy)
        if policy.snapshot() is not weights:
            policy.adopt(weights)
        made = made | {name: x for name, x in recorded.items() if name in made}
        if "rewards" in made and np.shape(made["rewards"]) == rewards.shape:
            rewards = made["rewards"]  # An algorithm may train on rewards of its own making.
        return made, Measured(observations, self._meter.measure(weights, fragment, rewards))

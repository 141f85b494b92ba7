"""The price of one cost, in rewards, steered by a PID rule (Stooke et al. 2020).

The rule has no units. Its error is a share of the limit, its time is counted in periods in which
the learner can respond, and its gains are shares of the price itself.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

_AIM = 0.98
"""The share of the limit to steer toward. At the limit itself, half of all results are over it."""
POLICY_GAINS, VALUE_GAINS = (1.5, 0.4, 0.5), (0.2, 0.15, 0.0)
"""P, I and D. A policy gradient creeps toward what a price asks, and needs P and D to stop in time.
A policy that is read from values jumps there after a delay, and those would make it swing."""
_MOST_ERROR = 4.0
_SMOOTHING, _TREND, _SETTLING = 0.25, 1.0, 3.0
"""Periods over which the cost, its earlier level and the gains follow."""
_AGE, _CALMEST = 30, 3
"""After so many periods the rule slows down as the run gets older, as most of the error is then
noise. P and D fall by at most the second."""
_PATIENCE = 10
"""Periods over the limit, at a price that outweighs the rewards and with no gain, to a warning."""


class Sizes(NamedTuple):
    """What the latest steps were like."""

    spread: float
    """The deviation of a step's reward."""
    rewards: float
    """An episode's sum of the rewards' sizes."""
    charge: float
    """The size of a step's cost, where it has one."""
    costs: float
    """An episode's sum of the costs' sizes."""


def _toward(old: float, new: float, periods: float) -> float:
    return new + (old - new) * math.exp(-periods)


@dataclass
class Multiplier:
    value: float = 0.0
    cost: float = 0.0
    """The mean of the last few episodes, which is fresher than the results' window."""
    earlier: float = 0.0
    integral: float = 0.0
    settled: float = 0.0
    """The integral, smoothed."""
    age: float = 0.0
    stuck: float = 0.0
    stuck_at: float = 0.0
    """For how many periods a high price has not helped, and the cost when that began."""

    def observe(self, cost: float, periods: float) -> None:
        """Take the mean cost of the episodes that have just ended, and the time they stand for."""
        if not self.age:
            self.cost = self.earlier = cost
        self.cost = _toward(self.cost, cost, periods / _SMOOTHING)
        self.earlier = _toward(self.earlier, self.cost, periods / _TREND)
        self.age += periods

    def steer(
        self, limit: float, sizes: Sizes, periods: float, gains: tuple[float, ...] = POLICY_GAINS
    ) -> None:
        if not sizes.costs:
            return
        aim, (kp, ki, kd) = _AIM * limit, gains
        scale = aim or 0.05 * sizes.costs
        error, before = (min(max((x - aim) / scale, -1), _MOST_ERROR) for x in self._levels)
        # A first price makes a step's cost count as its reward does, or an episode's if less.
        first = min(sizes.spread / sizes.charge, sizes.rewards / max(sizes.costs, scale))
        gain = first + self.settled
        # A price at which the limit takes more than all rewards is seldom needed, and one that has
        # run away while the policy could not follow takes long to come back.
        weight = self.integral * max(scale, 0.5 * sizes.costs) / sizes.rewards
        pace = min(periods, 1.0) / max(1, self.age / _AGE)
        rise = ki * gain * error * pace / (max(weight, 1) ** 3 if error > 0 else 1)
        self.integral = max(self.integral + rise, 0.0)
        self.settled = _toward(self.settled, self.integral, periods / _SETTLING)
        gain /= min(max(1, self.age / _AGE), _CALMEST)
        self.value = max(self.integral + gain * (kp * error + kd * max(error - before, 0)), 0.0)

        self.stuck += periods
        is_high = self.value * self.cost > 2 * sizes.rewards
        if self.earlier <= limit or not is_high or self.earlier < 0.9 * self.stuck_at:
            self.stuck, self.stuck_at = 0.0, self.earlier

    @property
    def _levels(self) -> tuple[float, float]:
        return self.cost, self.earlier

    @property
    def is_stuck(self) -> bool:
        return self.stuck >= _PATIENCE

"""Whether meeting a goal ends an episode, for an environment that has no `compute_terminated`."""

from dataclasses import dataclass

import numpy as np

from rlcore.api import Array


@dataclass
class Endings:
    """It does if the goal paid some last steps more than any step after which an episode went on.

    Otherwise new goals would have to be held for ever, and a crash would look better than success.
    """

    highest_going_on: float = -np.inf
    lowest_met: float = np.inf

    def see(self, paid: Array, terminated: Array) -> None:
        """Take in what steps earned under their own goals."""
        self.highest_going_on = float(paid[~terminated].max(initial=self.highest_going_on))
        if self.highest_going_on > -np.inf:
            ends = np.append(paid[terminated], self.lowest_met)
            self.lowest_met = float(ends[ends > self.highest_going_on].min(initial=np.inf))

    def are_met(self, paid: Array) -> Array:
        return paid >= self.lowest_met

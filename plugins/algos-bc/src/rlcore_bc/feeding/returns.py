"""What followed each recorded step, and what would have followed where the recording was cut."""

import numpy as np

from rlcore.api import Array, Columns, Policy
from rlcore_bc.datasets.endings import Ending
from rlcore_bc.feeding.batches import Recording


def returns_to_go(rewards: Array, lengths: Array, gamma: float) -> Array:
    """The discounted sums to each episode's last recorded step. Episodes lie end to end."""
    sums = rewards.astype(np.float64)
    left = np.repeat(np.cumsum(lengths), lengths) - np.arange(len(sums))
    # Each round doubles the steps that a sum covers.
    for reach in 2 ** np.arange(int(lengths.max()).bit_length()):
        sums[:-reach] += gamma**reach * sums[reach:] * (left[:-reach] > reach)
    return sums.astype(np.float32)


class Returns:
    """Less an `offset`. A truncated episode goes on with the value of its last observation.

    One that is only likely to be truncated goes on at the usual rate of reward, which favours no
    action if it did end. Without a discount there is no such value, and nothing is added.
    """

    def __init__(self, recording: Recording, gamma: float, offset: float) -> None:
        self._recording, self._gamma, self.offset = recording, gamma, offset
        self._ends, lengths = np.cumsum(recording.lengths), recording.lengths
        rewards = recording.rewards.astype(np.float64) - offset * (1 - gamma)
        self._sums = returns_to_go(rewards, lengths, gamma)
        is_cut = (recording.endings != Ending.TERMINATED) & (gamma < 1)
        self._bootstraps = is_cut & (recording.endings == Ending.TRUNCATED)
        self._has_bootstraps = self._bootstraps.any()
        self._later = np.full(len(lengths), -offset)
        """What comes after each episode, as far as the recording shows."""
        if is_cut.any():
            # The one value that fits all steps of these episodes best.
            total = self._sums.sum(dtype=np.float64, where=np.repeat(is_cut, lengths))
            cut = lengths[is_cut]
            self._later[is_cut] = total / np.sum(cut - gamma * (1 - gamma**cut) / (1 - gamma))

    def at(self, positions: Array, policy: Policy) -> Columns:
        """The returns are `rewards` plus any `bootstrap`, which is the policy's own part.

        The scale of returns is measured on `rewards`. Were it to follow the values, which are
        learned on that scale, each would drive the other up.
        """
        episodes = np.searchsorted(self._ends, positions, side="right")
        discounts, later = self._gamma ** (self._ends[episodes] - positions), self._later[episodes]
        found = {"rewards": self._sums[positions] + discounts * later}
        if self._has_bootstraps:
            values, is_open = later.copy(), self._bootstraps[episodes]
            if is_open.any():
                values[is_open] = self._last_values(episodes[is_open], policy)
            found["bootstrap"] = discounts * (values - later)
        return {name: x.astype(np.float32) for name, x in found.items()}

    def _last_values(self, episodes: Array, policy: Policy) -> Array:
        distinct, places = np.unique(episodes, return_inverse=True)
        # A backend may compile for each shape, so there are few.
        padded = np.resize(distinct, 2 ** (len(distinct) - 1).bit_length())
        values = policy.evaluate_batch(self._recording.last_rows(padded, policy))["value"]
        return np.asarray(values[-1][places] - self.offset)

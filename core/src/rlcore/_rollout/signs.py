"""What a fragment shows of how a run is going, beside its episodes."""

from typing import NamedTuple

import numpy as np

from rlcore._base.types import Columns
from rlcore._data.actions import ActionCodec


class Signs(NamedTuple):
    largest_reward: float = 0.0
    """Its size, before any limit."""
    box_values: int = 0
    at_bounds: int = 0


def signs_of(fragment: Columns, codec: ActionCodec) -> Signs:
    largest = float(np.abs(fragment["rewards"]).max())
    if not codec.num_reals:
        return Signs(largest)
    reals = fragment["actions"][fragment["valid"]][:, codec.size - codec.num_reals :]
    width = codec.high - codec.low
    # tanh only comes close to a bound.
    near = np.where(width < 1e30, 0.005 * width, 0)
    at_bounds = ((reals <= codec.low + near) | (reals >= codec.high - near)) & (width > 0)
    return Signs(largest, reals.size, int(np.count_nonzero(at_bounds)))

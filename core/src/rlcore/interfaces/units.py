"""How an algorithm learns from rewards in any units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Units:
    """An algorithm's `units`: its `value_heads` hold returns divided by a running scale.

    The loss passes the batch's rewards and returns, which stay in the user's units, through
    `networks.scaled`, and `extras` gets the heads multiplied back. With no heads there is no scale.
    """

    value_heads: Sequence[str] = ()
    size: float = 1.0
    """How large a typical return is, once scaled."""
    reach: float = math.inf
    """For heads that cannot hold more: the scale grows until no scaled reward is larger."""
    keeps_outputs: bool = True
    """Whether first layers are adjusted to undo each change of the observations' statistics."""

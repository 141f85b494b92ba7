"""How a recorded episode ended: for good, or because the recording did."""

from enum import IntEnum

import numpy as np

from rlcore.api import Array

SHORTEST_LIMIT = 10
"""Shorter episodes of one length are taken for a task's own, such as a bandit's."""


class Ending(IntEnum):
    TERMINATED = 0
    TRUNCATED = 1
    """By a time limit, or where the recording stops."""
    UNSTATED = 2
    """It is over, and the file does not say why."""
    UNMARKED = 3
    """The last of several in a file that has no flag for an end: it may not even be over."""
    LIKELY_TRUNCATED = 4


def settled(endings: Array, lengths: Array) -> tuple[Array, str | None]:
    """The endings with a guess for each that is unstated, and a sentence on those guesses.

    A time limit shows as episodes that pile up at the greatest length.
    """
    is_open = np.isin(endings, (Ending.UNSTATED, Ending.UNMARKED))
    if not is_open.any():
        return endings, None
    limit = int(lengths.max())
    is_cut = lengths == limit
    piles_up = is_cut.sum() > max(np.sum(lengths == limit - 1), len(lengths) > 1)
    is_cut &= piles_up and limit >= SHORTEST_LIMIT
    if is_cut.mean() > 0.5:
        is_cut |= endings == Ending.UNMARKED
    guesses = np.where(is_cut, Ending.LIKELY_TRUNCATED, Ending.TERMINATED)
    reading = "All are read as terminated"
    if count := int(np.sum(is_cut & is_open)):
        reading = f"{count:,} are read as cut off by a limit of {limit:,} steps, and any others as "
        reading += "terminated"
    return np.where(is_open, guesses, endings).astype(np.int8), (
        f"{is_open.sum():,} episodes do not say whether they were terminated or truncated. "
        f"{reading}. To settle it, add a column of either name, or give one in input_columns."
    )

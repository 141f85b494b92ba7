"""What replay keeps for a policy with memory: overlapping windows (Kapturowski et al. 2019).

A window is `burn_in` rows that only bring the stored memory up to date, `max_seq_len` steps to
train on, and the rows that those bootstrap from. Every step is trained on in exactly one window.
A window is cut from one fragment and kept whole, so it never meets steps that were overwritten.
The first steps of a fragment have no rows before them, and start from the stored memory itself.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore._builtin.replay.images import Images
from rlcore._builtin.replay.transitions import Transitions
from rlcore.api import Array, Columns

_WORST = 0.9
"""The share of a window's priority that is its largest error. The rest is the mean."""


def priority(errors: Array, valid: Array) -> Array:
    """One for each window, from errors [T, B]. A single step's is its own."""
    if len(errors) == 1:
        return errors.reshape(-1)
    sizes = np.abs(errors) * valid
    found: Array = _WORST * sizes.max(0) + (1 - _WORST) * sizes.sum(0) / valid.sum(0)
    return found


def window_rows(settings: Any, steps: int) -> tuple[int, int, int]:
    """How many rows burn in, are trained on, and follow, where a fragment has so many `steps`."""
    length, ahead = settings.model.max_seq_len, getattr(settings, "n_step", 1)
    return settings.burn_in_steps, min(length, steps), min(ahead, steps)


def for_replay(fragment: Mapping[str, Array], settings: Any) -> Transitions:
    """A fragment's windows if it holds a memory, and otherwise its single steps."""
    if "state/0" not in fragment:
        return Transitions.of(fragment, compress=settings.compress_observations)
    rows = window_rows(settings, len(fragment["valid"]))
    return _windows(fragment, *rows, settings.compress_observations)


def _runs(fragment: Mapping[str, Array], stored: Array) -> tuple[Array, Array]:
    """For each stored memory [C, B], where the rows that it can follow begin and end.

    In a game's fragment, another agent's episode may go on at any stored memory.
    """
    valid = fragment["valid"]
    is_seam = ~(valid[stored - 1] | fragment["episode_start"][stored])
    is_seam[0] = True
    begins = np.maximum.accumulate(np.where(is_seam, stored[:, None], 0))
    later = np.where(
        np.roll(is_seam, -1, 0), np.append(stored[1:], len(valid))[:, None], len(valid)
    )
    return begins, np.minimum.accumulate(later[::-1])[::-1]


def _windows(
    fragment: Mapping[str, Array], burn_in: int, length: int, ahead: int, compress: bool
) -> Transitions:
    steps, width = fragment["valid"].shape
    if "n_steps" in fragment and fragment["n_steps"].max() > ahead:
        raise ConfigError(f"A step bootstraps from further on than n_step ({ahead}) allows.")
    stored = np.arange(0, steps, length)
    begins, ends = _runs(fragment, stored)
    # Each stored memory has two windows: one that starts there, and one that burns in from there.
    burns, chunks, envs = np.indices((2, len(stored), width)).reshape(3, -1, 1)
    rows = stored[chunks] + burns * burn_in + np.arange(-burn_in, length + ahead)
    trained = rows[:, burn_in : burn_in + length]
    limits = np.stack([np.minimum(begins + burn_in, ends), ends]).reshape(-1, 1)
    valid = (trained < limits) & fragment["valid"][np.minimum(trained, steps - 1), envs]
    kept = valid.any(axis=1)
    burns, chunks, envs, valid = burns[kept], chunks[kept], envs[kept], valid[kept]
    rows, trained = rows[kept].clip(0, steps), np.minimum(trained[kept], steps - 1)

    columns: Columns = {"burns": burns > 0, "valid": valid}
    images, priorities = {}, None
    for name, column in fragment.items():
        if name.startswith("state/"):
            columns[name] = column[chunks, envs]
        elif name == "priorities":
            priorities = priority(column[trained, envs].T, valid.T)
        elif len(column) == steps:
            columns.setdefault(name, column[trained, envs])
        elif column.ndim > 3:
            flat = column.reshape(-1, *column.shape[2:])
            images[name] = Images.cut(flat, compress=compress)[rows * width + envs]
        else:
            columns[name] = column[rows, envs]
    return Transitions(columns, images, priorities)

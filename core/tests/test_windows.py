"""Replay's windows, for a policy with memory."""

from types import SimpleNamespace

import numpy as np
import pytest

from rlcore._builtin.replay.shard import ReplayShard
from rlcore._builtin.replay.windows import for_replay, priority


def cut(fragment, burn_in, length=4):
    model = SimpleNamespace(max_seq_len=length)
    settings = SimpleNamespace(burn_in_steps=burn_in, model=model, compress_observations=False)
    return for_replay(fragment, settings)


def numbered(steps, ends=(), first=0, length=4):
    """One sequence whose every column holds the row's number. Episodes end before `ends`."""
    rows = np.arange(steps + 1)[:, None]
    return {
        "obs": first + rows[..., None].astype(np.float32),
        "actions": first + rows[:-1],
        "valid": ~np.isin(rows[:-1], ends),
        "episode_start": np.isin(rows - 1, ends),
        "state/0": first + rows[::length, :, None].astype(np.float32),
    }


def test_a_windows_priority_is_mostly_its_largest_error():
    errors = np.array([[1, -2, 3, -6, 50, 50]], np.float32).T
    assert priority(errors, np.array([[1, 1, 1, 1, 0, 0]], bool).T) == pytest.approx([5.7])


@pytest.mark.parametrize("burn_in", [0, 1, 4, 6, 40])
@pytest.mark.parametrize("steps", [1, 3, 16, 18])
def test_each_step_is_trained_on_once_from_the_memory_that_belongs_to_it(burn_in, steps):
    fragment = numbered(steps, ends=[2, 7])
    windows = cut(fragment, burn_in).columns
    assert sorted(windows["actions"][windows["valid"]]) == list(np.flatnonzero(fragment["valid"]))
    seen = windows["obs"][:, burn_in:, 0]
    assert (seen[:, :-1] == windows["actions"])[windows["valid"]].all()
    assert (seen[:, 1:] == windows["actions"] + 1)[windows["valid"]].all()
    begins = np.where(windows["burns"][:, 0], windows["obs"][:, 0, 0], seen[:, 0])
    assert (windows["state/0"][:, 0, 0] == begins).all()
    assert (windows["burns"][:, 0] == (seen[:, 0] >= burn_in)).all()


def test_no_window_burns_in_on_another_agents_steps():
    fragment = numbered(16, ends=[6, 7])
    fragment["episode_start"][:] = False  # At row 8 another episode goes on.
    windows = cut(fragment, 4).columns
    starts = zip(windows["actions"][:, 0], windows["burns"][:, 0], strict=True)
    assert dict(starts) == {0: False, 4: True, 8: False, 12: True}


def test_no_window_joins_new_steps_to_overwritten_ones():
    shard = ReplayShard(24, 400, False, None, [0], 0)
    for first in range(0, 500, 100):
        shard.add("p", cut(numbered(16, first=first), 0))
    batch, _ = shard.draw("p")
    assert batch["valid"].shape == batch["weights"].shape == (4, 100)
    assert (np.diff(batch["obs"], axis=0) == 1).all()
    assert set(batch["actions"][0]) == {308, 312, 400, 404, 408, 412}

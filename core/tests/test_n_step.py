import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from rlcore._data.returns import n_step_returns


def column(*values, dtype=bool):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize(
    ("terminated", "discounts"), [(True, [0.125, 0, 0, 0]), (False, [0.125, 0.125, 0.25, 0.5])]
)
def test_three_step_returns_stop_at_the_end_of_an_episode(terminated, discounts):
    got = n_step_returns(
        column(1, 2, 3, 4, 99, 100, dtype=np.float32),
        column(0, 0, 0, terminated, 0, 0),
        column(1, 1, 1, 1, 0, 1),
        gamma=0.5,
        n=3,
    )
    assert got.returns[:, 0].tolist() == [2.75, 4.5, 5, 4, 0, 100]
    assert got.discounts[:4, 0].tolist() == discounts
    assert got.n_steps[:4, 0].tolist() == [3, 3, 2, 1]


def test_a_reward_on_the_last_step_of_a_fragment_is_kept():
    rewards = column(0, 0, 8, dtype=np.float32)
    got = n_step_returns(rewards, column(0, 0, 0), column(1, 1, 1), gamma=0.5, n=5)
    assert got.returns[:, 0].tolist() == [2, 4, 8]
    assert got.discounts[:, 0].tolist() == [0.125, 0.25, 0.5]
    assert got.returns.dtype == got.discounts.dtype == np.float32


@settings(max_examples=60, deadline=None)
@given(steps=st.integers(1, 12), n=st.integers(1, 6), seed=st.integers(0, 10_000))
def test_agrees_with_a_plain_loop(steps, n, seed):
    rng = np.random.default_rng(seed)
    rewards = rng.normal(size=(steps, 3)).astype(np.float32)
    valid = rng.random((steps, 3)) < 0.75
    last = valid & ~np.concatenate([valid[1:], rng.random((1, 3)) < 0.5])
    terminated = last & (rng.random((steps, 3)) < 0.5)
    got = n_step_returns(rewards, terminated, valid, gamma=0.9, n=n)

    for t, b in zip(*np.nonzero(valid), strict=True):
        k, total = 0, 0.0
        while k < n and t + k < steps and valid[t + k, b]:
            total += 0.9**k * rewards[t + k, b]
            k += 1
        assert got.n_steps[t, b] == k
        assert got.returns[t, b] == pytest.approx(total, abs=1e-5)
        assert got.discounts[t, b] == pytest.approx(0 if terminated[t + k - 1, b] else 0.9**k)


def test_columns_of_different_shapes_are_refused():
    with pytest.raises(ValueError, match=r"one shape, not \(2, 1\), \(1, 1\)"):
        n_step_returns(column(1, 2, dtype=float), column(0), column(1, 1), gamma=0.5, n=2)

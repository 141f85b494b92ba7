import numpy as np
from hypothesis import given, settings, strategies as st

from rlcore._builtin.replay.priorities import SumTree

# Sums of whole numbers are exact, so the tree and the plain sum must agree to the slot.
chunks = st.lists(st.lists(st.integers(0, 1000), min_size=1, max_size=90), min_size=1, max_size=12)
tops = st.sampled_from([1, 3, 16, 4096])


@settings(max_examples=80, deadline=None)
@given(capacity=st.integers(1, 200), top=tops, chunks=chunks)
def test_agrees_with_a_cumulative_sum_through_wrap_around(capacity, top, chunks):
    tree, plain, written = SumTree(capacity, top=top), np.zeros(capacity), 0
    for chunk in chunks:
        slots = np.arange(written, written + len(chunk)) % capacity
        written += len(chunk)
        tree.update(slots, np.array(chunk, float))
        for slot, value in zip(slots, chunk, strict=True):
            plain[slot] = value

        assert tree.total == plain.sum()
        np.testing.assert_array_equal(tree.values, plain)
        if plain.any():
            masses = np.arange(plain.sum())[::7] + 0.5
            expected = np.cumsum(plain).searchsorted(masses, side="right")
            np.testing.assert_array_equal(tree.find(masses / plain.sum()), expected)


@settings(max_examples=80, deadline=None)
@given(
    values=st.lists(st.just(0.0) | st.floats(1e-12, 1e12), min_size=1, max_size=150).filter(any),
    top=tops,
)
def test_rounding_never_finds_an_empty_slot(values, top):
    values = np.array(values)
    tree = SumTree(len(values), top=top)
    tree.update(np.arange(len(values)), values)
    edges = np.cumsum(values) / values.sum()
    fractions = np.concatenate([[0.0, 1.0], edges, np.nextafter(edges, 0), np.nextafter(edges, 2)])
    assert (values[tree.find(fractions)] > 0).all()


def test_a_tree_of_many_levels_agrees_with_a_cumulative_sum():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 5, 300_001).astype(float)
    tree = SumTree(len(values))
    tree.update(np.arange(len(values)), values)
    masses = rng.integers(values.sum(), size=2000) + 0.5
    expected = np.cumsum(values).searchsorted(masses, side="right")
    np.testing.assert_array_equal(tree.find(masses / values.sum()), expected)


def test_a_huge_value_leaves_no_trace_once_it_is_replaced():
    tree = SumTree(100, top=1)
    tree.update(np.arange(100), np.full(100, 0.25))
    tree.update(np.array([17]), np.array([1e30]))
    tree.update(np.array([17]), np.array([0.25]))
    assert tree.total == 25

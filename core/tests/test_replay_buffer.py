import pickle

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from rlcore._builtin.replay.buffer import ReplayBuffer
from rlcore._builtin.replay.priorities import Priorities
from rlcore._builtin.replay.transitions import Transitions


def make_buffer(capacity, *, prioritized=True, compress=False, alpha=0.6):
    priorities = Priorities(capacity, alpha=alpha, beta=0.4, eps=1e-9) if prioritized else None
    rng = np.random.default_rng(0)
    return ReplayBuffer(capacity, rng, priorities=priorities, compress=compress)


def counting(start, steps, priorities=None):
    """One environment whose step i sees observation i and earns reward i."""
    numbers = np.arange(start, start + steps + 1, dtype=np.float32)[:, None]
    fragment = {"obs": numbers[..., None], "rewards": numbers[:-1]}
    fragment["valid"] = np.ones((steps, 1), bool)
    if priorities is not None:
        fragment["priorities"] = np.array(priorities, np.float32)[:, None]
    return Transitions.of(fragment)


def shares(buffer, length):
    batch, _ = buffer.sample(20_000)
    return np.bincount(batch["rewards"][0].astype(int), minlength=length) / 20_000


def test_priorities_give_the_probabilities_and_weights_of_the_paper():
    buffer = make_buffer(10)
    buffer.add(counting(0, 4, [1, 2, 3, 4]))
    np.testing.assert_allclose(shares(buffer, 4), [0.1482, 0.2247, 0.2866, 0.3405], atol=2e-4)
    for _ in range(30):
        batch, (step,) = buffer.sample(1)
        assert batch["weights"][0, 0] == pytest.approx([1, 0.8467, 0.7682, 0.7170][step], abs=1e-4)


def test_uniform_replay_draws_every_step_alike_with_weight_one():
    buffer = make_buffer(10, prioritized=False)
    buffer.add(counting(0, 4, [1, 2, 3, 4]))
    np.testing.assert_allclose(shares(buffer, 4), 0.25, atol=0.02)
    assert (buffer.sample(8)[0]["weights"] == 1).all()


def test_a_late_priority_for_an_overwritten_slot_changes_nothing():
    buffer = make_buffer(4, alpha=1)
    buffer.add(counting(0, 4, [1, 1, 1, 1]))
    _, ids = buffer.sample(4)
    buffer.add(counting(4, 2, [1, 1]))
    buffer.update_priorities(ids, np.array([1000.0, 1000.0, 1.0, -5.0]))
    np.testing.assert_allclose(shares(buffer, 6), np.array([0, 0, 1, 5, 1, 1]) / 8, atol=2e-4)


def test_a_step_without_a_priority_gets_the_highest_so_far():
    buffer = make_buffer(4, alpha=1)
    buffer.add(counting(0, 2, [1, 4]))
    buffer.add(counting(2, 1))
    np.testing.assert_allclose(shares(buffer, 3), np.array([1, 4, 4]) / 9, atol=2e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_priority_is_refused_and_spoils_nothing(bad):
    buffer = make_buffer(4)
    buffer.add(counting(0, 2, [1, 1]))
    with pytest.raises(FloatingPointError, match="replay priority"):
        buffer.update_priorities(np.array([0, 1]), np.array([9.0, bad]))
    np.testing.assert_allclose(shares(buffer, 2), 0.5, atol=2e-4)


@settings(max_examples=50, deadline=None)
@given(
    capacity=st.integers(1, 20),
    lengths=st.lists(st.integers(1, 25), min_size=1, max_size=8),
    seed=st.integers(0, 1000),
)
def test_draws_and_weights_follow_the_newest_steps_through_wrap_around(capacity, lengths, seed):
    rng, buffer, priorities = np.random.default_rng(seed), make_buffer(capacity), np.zeros(0)
    for length in lengths:
        new = rng.uniform(0.1, 9, length)
        buffer.add(counting(len(priorities), length, new))
        priorities = np.concatenate([priorities, new])
        priorities[:-capacity] = 0

        batch, ids = buffer.sample(3)
        steps = batch["rewards"][0].astype(int)
        priorities[steps] = rng.uniform(0.05, 9, 3)
        buffer.update_priorities(ids, priorities[steps])

        masses = priorities**0.6
        np.testing.assert_allclose(shares(buffer, len(masses)), masses / masses.sum(), atol=2e-4)
        batch, _ = buffer.sample(8)
        expected = (masses[masses > 0].min() / masses[batch["rewards"][0].astype(int)]) ** 0.4
        np.testing.assert_allclose(batch["weights"][0], expected, rtol=1e-4)


def test_only_valid_steps_are_kept_each_with_the_observation_that_it_bootstraps_from():
    obs = np.arange(10, dtype=np.float32).reshape(5, 2, 1)
    fragment = {
        "obs/x": obs,
        "obs/action_mask": -obs,
        "actions": np.arange(24, dtype=np.float32).reshape(4, 2, 3),
        "valid": np.array([[1, 1], [1, 1], [0, 1], [1, 0]], bool),
        "n_steps": np.array([[2, 2], [1, 2], [1, 1], [1, 1]]),
    }
    buffer = make_buffer(8)
    buffer.add(Transitions.of(fragment))
    batch, _ = buffer.sample(6)
    assert batch["obs/x"][..., 0].tolist() == [[0, 1, 2, 3, 5, 6], [4, 5, 4, 7, 7, 8]]
    np.testing.assert_array_equal(batch["obs/action_mask"], -batch["obs/x"])
    assert batch["actions"][0, :, 0].tolist() == [0, 3, 6, 9, 15, 18]
    assert batch["actions"].shape == (1, 6, 3)
    assert batch["valid"].all()


def test_a_column_that_is_not_time_major_is_refused_by_name():
    with pytest.raises(ValueError, match="'totals'"):
        Transitions.of({"valid": np.ones((4, 2), bool), "totals": np.zeros(2)})


def stacked(frames, start, steps, *, axis=0):
    """A fragment of two environments whose observations stack four of the frames."""
    rows = range(start, start + steps + 1)
    obs = [[np.stack(frames[b, t : t + 4], axis=axis) for b in range(2)] for t in rows]
    return {
        "obs": np.array(obs),
        "step": np.array([[[b, t] for b in range(2)] for t in rows[:-1]]),
        "valid": np.ones((steps, 2), bool),
    }


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(255, size=(2, 404, *shape)).astype(dtype)


def assert_images_match(buffer, frames, axis=0):
    batch, _ = buffer.sample(50)
    assert batch["obs"].dtype == frames.dtype
    for i, (b, t) in enumerate(batch["step"][0]):
        for row in range(2):
            expected = np.stack(frames[b, t + row : t + row + 4], axis=axis)
            np.testing.assert_array_equal(batch["obs"][row, i], expected)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((40, 50), 0, np.uint8),
        ((40, 50), -1, np.uint8),
        ((20, 25), -1, np.float32),
        ((30, 24, 3), 0, np.uint8),
    ],
)
def test_a_frame_is_stored_once_across_stacks_and_fragments(shape, axis, dtype, compress):
    frames = noise(*shape, dtype=dtype)
    buffer = make_buffer(300, compress=compress)
    for start in range(0, 400, 2):
        buffer.add(Transitions.of(stacked(frames, start, 2, axis=axis), compress=compress))
    assert_images_match(buffer, frames, axis)

    kept = {id(plane): len(plane) for plane in buffer.contents().images["obs"].planes.flat}
    assert len(kept) == 300 + 2 * 4
    assert buffer.bytes_per_transition == pytest.approx(np.mean(list(kept.values())), rel=0.12)


def test_compression_shrinks_plain_images():
    frames = np.repeat(noise(40, 1), 50, axis=-1)
    sizes = []
    for compress in (False, True):
        buffer = make_buffer(100, compress=compress)
        buffer.add(Transitions.of(stacked(frames, 0, 50)))
        assert_images_match(buffer, frames)
        sizes.append(buffer.bytes_per_transition)
    assert sizes[1] < sizes[0] / 4


def test_a_frame_travels_to_a_shard_once():
    transitions = Transitions.of(stacked(noise(40, 50), 0, 50))
    assert len(pickle.dumps(transitions)) < 1.05 * 2 * 54 * 2000


@pytest.mark.parametrize(("saved", "loaded"), [(False, False), (False, True), (True, False)])
def test_saved_arrays_restore_the_steps_and_their_priorities(saved, loaded):
    frames, buffer = noise(40, 50), make_buffer(60, compress=saved)
    buffer.add(Transitions.of(stacked(frames, 0, 20)))
    buffer.add(Transitions.of(stacked(frames, 20, 20)))
    buffer.update_priorities(np.arange(20, 80), np.arange(1.0, 61))
    arrays = buffer.contents().to_arrays()
    assert all(array.dtype != object for array in arrays.values())
    assert sum(array.nbytes for array in arrays.values()) < 1.2 * 68 * 2000

    smaller = make_buffer(40, compress=loaded)
    smaller.add(Transitions.from_arrays(arrays))
    assert_images_match(smaller, frames)
    np.testing.assert_allclose(smaller.contents().priorities, np.arange(21.0, 61))

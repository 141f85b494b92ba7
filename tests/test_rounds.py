"""A round of updates in one call means what its updates mean one by one."""

import pickle
import sys

import numpy as np
import pytest

import rlcore
from rlcore.api import Loss, Objective
from rlcore.testing import REFERENCE, RandomEnv, first_batches, installed_backends

CONFIG = {"env": RandomEnv, "seed": 0, "num_workers": 0}
BOX = {"env": "Pendulum-v1", "model": {"fcnet_hiddens": [32, 32]}, "learning_starts": 128}
LOOPING = pytest.mark.parametrize("looping", sorted({"torch", "jax"} & set(installed_backends())))


@pytest.fixture(autouse=True)
def no_debugger(monkeypatch):
    monkeypatch.setattr(sys, "gettrace", lambda: None)


@pytest.fixture(scope="module")
def batches():
    return first_batches(REFERENCE, CONFIG | {"framework": "numpy"}, 12)


def policy_of(algorithm=REFERENCE, **config):
    with rlcore.build(algorithm, CONFIG | config) as trainer:
        return trainer.get_policy()


def assert_alike(policy, other):
    tolerance = 1e-5 * (policy.config["framework"] == "jax")  # XLA fuses a loop's body otherwise.
    (data, arrays), (other_data, other_arrays) = policy.get_state(), other.get_state()
    assert data == other_data
    expected = other.get_weights() | other_arrays
    for name, found in (policy.get_weights() | arrays).items():
        np.testing.assert_allclose(found, expected[name], tolerance, tolerance, err_msg=name)


@LOOPING
@pytest.mark.parametrize(
    ("algorithm", "config"),
    [("PPO", {}), ("DQN", {}), ("SAC", BOX), ("TD3", BOX | {"policy_delay": 3})],
)
def test_it_gives_the_weights_metrics_and_errors_of_single_updates(looping, algorithm, config):
    given = first_batches(algorithm, CONFIG | config | {"framework": "numpy"}, 3) * 14
    looped, single = (policy_of(algorithm, framework=looping, **config) for _ in range(2))
    # The first round ends within a period of updates, and the second starts there.
    found = looped.learn_on_batches(given[:19]) + looped.learn_on_batches(given[19:])
    expected = list(map(single.learn_on_batch, given))
    assert_alike(looped, single)
    for a, b in zip(found, expected, strict=True):
        assert (a.steps, a.metrics) == (b.steps, pytest.approx(b.metrics, rel=1e-3, abs=1e-4))
        assert a.per_sample.keys() == b.per_sample.keys()
        for name, values in a.per_sample.items():
            np.testing.assert_allclose(values, b.per_sample[name], atol=1e-3)


@LOOPING
@pytest.mark.parametrize("sound", [0, 9])
def test_the_updates_before_a_nan_stand_and_none_after(looping, sound, batches):
    bad = batches[0] | {"rewards": batches[0]["rewards"] * np.float32(1e30)}
    looped, single = policy_of(framework=looping), policy_of(framework=looping)
    with pytest.raises(rlcore.NonFiniteError, match=f"Update {sound + 1} was not applied"):
        looped.learn_on_batches([*batches[:sound], bad, *batches[sound:]])
    for batch in batches[:sound]:
        single.learn_on_batch(batch)
    assert_alike(looped, single)


@LOOPING
@pytest.mark.parametrize("sound", [4, 5])
def test_a_nan_is_found_at_any_place_in_a_period(looping, sound):
    given = first_batches("SAC", CONFIG | BOX | {"framework": "numpy"}, 8)
    bad = given[0] | {"weights": given[0]["weights"] * np.float32(1e38)}
    looped, single = (policy_of("SAC", framework=looping, **BOX) for _ in range(2))
    with pytest.raises(rlcore.NonFiniteError, match=f"Update {sound + 1} was not applied"):
        looped.learn_on_batches([*given[:sound], bad, *given[sound:]])
    for batch in given[:sound]:
        single.learn_on_batch(batch)
    single.rng = looped.rng  # Noise was drawn ahead for the batches that were never learned from.
    assert_alike(looped, single)


@LOOPING
def test_batches_that_are_empty_or_of_another_shape_may_lie_between(looping, batches):
    empty = batches[0] | {"valid": np.zeros_like(batches[0]["valid"])}
    narrow = {key: x[:, :1] for key, x in batches[1].items()}
    given = [*batches[:6], empty, narrow, *batches[6:]]
    looped, single = policy_of(framework=looping), policy_of(framework=looping)
    assert [x.steps for x in looped.learn_on_batches(given)] == [
        single.learn_on_batch(x).steps for x in given
    ]
    assert_alike(looped, single)


@LOOPING
def test_a_loss_that_keeps_state_is_called_for_every_update(looping, batches):
    calls = [0]

    def loss(ops, networks, batch, c):
        calls[0] += 1
        return Loss(batch.mean(networks.scalar("x")) * calls[0])

    algorithm = REFERENCE.with_updates(
        scalars=lambda *_: {"x": 0.0}, objectives=lambda _: [Objective(loss, ["x"])]
    )
    policy = policy_of(algorithm, framework=looping, grad_clip=None)
    norms = [x.metrics["grad_gnorm"] for _ in range(2) for x in policy.learn_on_batches(batches)]
    assert norms == pytest.approx(range(1, 25), rel=1e-5)


@LOOPING
def test_a_policy_that_has_looped_can_be_pickled(looping, batches):
    policy = policy_of(framework=looping)
    policy.learn_on_batches(batches)
    copy = pickle.loads(pickle.dumps(policy))
    for each in (policy, copy):
        each.learn_on_batches(batches)
    assert_alike(copy, policy)


def test_moments_that_have_all_but_vanished_are_set_to_zero(batches):
    policy = policy_of(framework="numpy", lr=1e-9)
    data, arrays = policy.get_state()
    blind = batches[0] | {"obs": np.zeros_like(batches[0]["obs"])}
    name = next(key for key in arrays if "/v/" in key and key.endswith("main/fc0/w"))
    policy.set_state(data | {"num_updates": 126}, arrays | {name: arrays[name] + 1e-33})
    policy.learn_on_batch(blind)
    assert policy.get_state()[1][name].all()
    policy.learn_on_batch(blind)
    assert not policy.get_state()[1][name].any()

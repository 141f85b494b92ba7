import numpy as np
import pytest

import rlcore
from rlcore.api import Loss, Objective, Target
from rlcore.testing import REFERENCE, RandomEnv, check_backend_conformance, first_batches

CONFIG = {"env": RandomEnv, "seed": 0, "framework": "numpy"}


@pytest.fixture(scope="module")
def batch():
    return first_batches(REFERENCE, CONFIG)[0]


def policy_of(algorithm=REFERENCE, **config):
    with rlcore.build(algorithm, CONFIG | config) as trainer:
        return trainer.get_policy()


def test_the_numpy_backend_conforms():
    check_backend_conformance("numpy")


def test_the_update_rule_uses_the_scheduled_rate(backend, batch):
    schedule = [[0, 0.0005], [10_000, 0.000001]]
    policy = policy_of(framework=backend, lr=0.1, lr_schedule=schedule, adam_epsilon=1e-12)
    policy.timestep, before = 5000, policy.get_weights()
    policy.learn_on_batch(batch)
    # Adam's first step moves every weight by the learning rate.
    moved = policy.get_weights()["policy/head/value/b"] - before["policy/head/value/b"]
    assert abs(moved[0]) == pytest.approx(0.0002505, rel=1e-3) == policy.cur_lr


def test_applying_computed_gradients_equals_learning(backend, batch):
    direct, split = (policy_of(framework=backend, grad_clip=0.01) for _ in range(2))
    for _ in range(2):
        direct.learn_on_batch(batch)
        split.apply_gradients(*split.compute_gradients(batch))
    for name, value in direct.get_weights().items():
        np.testing.assert_allclose(split.get_weights()[name], value, atol=1e-5)
    assert split.num_steps_trained == direct.num_steps_trained == 2 * batch["valid"].sum()


def test_gradients_are_clipped_by_their_global_norm(batch):
    # With this epsilon RMSprop is plain gradient descent at a rate of 1.
    policy = policy_of(opt_type="rmsprop", epsilon=1e6, lr=1e6, grad_clip=0.01)
    before = policy.get_weights()
    assert policy.learn_on_batch(batch).metrics["grad_gnorm"] > 0.1
    squares = [((x - before[name]) ** 2).sum() for name, x in policy.get_weights().items()]
    assert np.sqrt(sum(squares)) == pytest.approx(0.01, rel=1e-3)


def test_a_non_finite_loss_never_reaches_the_weights(backend, batch):
    policy = policy_of(framework=backend)
    before = policy.get_weights()
    with pytest.raises(rlcore.NonFiniteError, match="vf_loss is inf"):
        policy.learn_on_batch(batch | {"rewards": batch["rewards"] * np.float32(1e30)})
    np.testing.assert_equal(policy.get_weights(), before)
    policy.learn_on_batch(batch)
    assert all(np.isfinite(x).all() for x in policy.get_weights().values())


def test_a_non_finite_gradient_of_a_finite_loss_is_caught(backend, batch):
    def loss(ops, networks, batch, c):
        return Loss(batch.mean(ops.sqrt(networks.scalar("x"))))

    algorithm = REFERENCE.with_updates(
        scalars=lambda *_: {"x": 0.0}, objectives=lambda _: [Objective(loss, ["x"])]
    )
    policy = policy_of(algorithm, framework=backend)
    with pytest.raises(rlcore.NonFiniteError, match="grad_gnorm"):
        policy.learn_on_batch(batch)
    assert policy.get_weights()["x"] == 0


def test_a_batch_without_valid_steps_changes_nothing(batch):
    policy = policy_of()
    policy.learn_on_batch(batch)
    before = policy.get_weights()
    policy.learn_on_batch(batch | {"valid": np.zeros_like(batch["valid"])})
    np.testing.assert_equal(policy.get_weights(), before)


def test_a_target_follows_by_its_period_and_blend(batch):
    policy = policy_of(REFERENCE.with_updates(targets=lambda _: {"policy": Target(100, 0.25)}))
    name = "policy/head/value/b"
    policy.learn_on_batch(batch)
    for steps in (99, 130, 199):
        policy.update_target(steps)
    assert policy.num_target_updates == 1
    target = policy.get_state()[1][f"target/{name}"]
    np.testing.assert_allclose(target, 0.25 * policy.get_weights()[name], rtol=1e-6)


def test_weights_of_another_model_are_refused():
    with pytest.raises(rlcore.ConfigError, match=r"fc0/w has shape \(3, 8\)"):
        policy_of().set_weights(policy_of(model={"fcnet_hiddens": [8, 64]}).get_weights())

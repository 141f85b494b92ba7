"""The loss and the workers' postprocessing against numbers worked by hand."""

import numpy as np
import pytest
from gymnasium import spaces

from rlcore.testing import (
    MaskedEnv,
    PixelEnv,
    RandomEnv,
    check_backend_parity,
    check_shard_equivalence,
    installed_backends,
)
from rlcore_apex import APEX, DQN, DQNTrainer

LOCAL = {"learning_starts": 64, "train_batch_size": 30, "num_gpus": 0, "lr": 1e-3}


def policy_with(online, target, *, masked=False, **config):
    """A policy for three actions whose heads are (advantages, value), whatever it sees."""
    space = spaces.Box(0, 1, (1,))
    if masked:
        space = spaces.Dict({"x": space, "action_mask": spaces.MultiBinary(3)})
    env_config = {"observation_space": space, "action_space": spaces.Discrete(3)}
    with DQNTrainer(
        {"framework": "numpy", "env_config": env_config, **config}, RandomEnv
    ) as trainer:
        policy = trainer.get_policy()
    for advantages, value in (target, online):
        policy.update_target()
        weights = {name: 0 * x for name, x in policy.get_weights().items()}
        weights["q/head/advantages/b"] += np.float32(advantages)
        if "q/head/value/b" in weights:
            weights["q/head/value/b"] += value
        policy.set_weights(weights)
    return policy


def batch(**columns):
    return {
        "actions": np.array([[0, 2]]),
        "returns": np.array([[1, 0.5]], np.float32),
        "discounts": np.array([[0.5, 0]], np.float32),
        "weights": np.array([[0.5, 1]], np.float32),
        "valid": np.ones((1, 2), bool),
        **(columns or {"obs": np.zeros((2, 2, 1), np.float32)}),
    }


@pytest.mark.parametrize(
    ("config", "errors"),
    [
        # Q is [0, 3, 1] and the target's is [2, 4, 8].
        ({"dueling": False, "double_q": False}, [0 - (1 + 8 / 2), 0.5]),
        ({"dueling": False, "double_q": True}, [0 - (1 + 4 / 2), 0.5]),
        # Q is [0, 3, 1] - 4/3 + 2 and the target's is [2, 4, 8] - 14/3 + 1.
        ({"dueling": True, "double_q": True}, [2 / 3 - (1 + 1 / 6), 5 / 3 - 0.5]),
    ],
)
def test_td_errors(backend, config, errors):
    policy = policy_with(([0, 3, 1], 2), ([2, 4, 8], 1), framework=backend, **config)
    learned = policy.compute_gradients(batch())[1]
    np.testing.assert_allclose(learned.per_sample["td_error"], [errors], atol=1e-6)


@pytest.mark.parametrize(
    ("config", "loss", "slope"), [({}, 4.5, -3), ({"td_error_loss_fn": "huber"}, 2.5, -1)]
)
def test_the_loss_is_weighted_with_no_gradient_through_the_target(backend, config, loss, slope):
    """The errors are -3 and 0.5, and their weights 0.5 and 1."""
    config = config | {"framework": backend, "dueling": False}
    policy = policy_with(([0, 3, 1], 0), ([2, 4, 8], 0), **config)
    gradients, learned = policy.compute_gradients(batch())
    assert learned.metrics["total_loss"] == pytest.approx((0.5 * loss + 0.125) / 2)
    np.testing.assert_allclose(gradients["total/q/head/advantages/b"], [slope / 4, 0, 0.25])


@pytest.mark.parametrize("double_q", [True, False])
def test_the_target_takes_only_an_action_that_the_next_mask_allows(backend, double_q):
    config = {"framework": backend, "dueling": False, "double_q": double_q}
    policy = policy_with(([0, 3, 1], 0), ([2, 4, 8], 0), masked=True, **config)
    mask = np.array([[[1, 1, 1]] * 2, [[1, 0, 0]] * 2], np.float32)
    columns = batch(**{"obs/x": np.zeros((2, 2, 1), np.float32), "obs/action_mask": mask})
    assert policy.compute_gradients(columns)[1].per_sample["td_error"][0, 0] == -(1 + 2 / 2)


def test_q_values_and_greedy_actions_obey_the_mask():
    policy = policy_with(([0, 3, 6], 10), ([0, 0, 0], 0), masked=True)
    obs = {"x": [0.0], "action_mask": [1, 1, 0]}
    action, _, extra = policy.compute_single_action(obs, explore=False, full_fetch=True)
    assert action == 1
    assert extra["q_values"][:2].tolist() == [7, 10]
    assert extra["q_values"][2] < -1e8


@pytest.mark.parametrize("recorded", [False, True])
def test_first_priorities_are_the_workers_own_n_step_errors(recorded):
    config = {"dueling": False, "n_step": 3, "gamma": 0.5, "worker_side_prioritization": True}
    policy = policy_with(([0, 8, 1], 0), ([0, 0, 0], 0), **config)
    fragment = {
        "obs": np.zeros((5, 1, 1), np.float32),
        "actions": np.array([[0], [1], [2], [1]]),
        "rewards": np.array([[1], [2], [3], [4]], np.float32),
        "terminated": np.array([[0], [0], [0], [1]], bool),
        "valid": np.ones((4, 1), bool),
    }
    expected = [2.75 + 8 / 8, 8 - 4.5, 5 - 1, 8 - 4]
    if recorded:
        fragment["q_values"] = policy.evaluate_batch(fragment)["q_values"].copy()
        fragment["q_values"][3, 0, 0] = 16
        expected[0] = 2.75 + 16 / 8
    assert DQN.postprocess(fragment, policy)["priorities"][:, 0].tolist() == expected


def test_tau_blends_the_target_network():
    policy = policy_with(([8, 0, 0], 0), ([4, 0, 0], 0), dueling=False, tau=0.5)
    policy.update_target()
    # The target started at about 0, and has moved half way to 4 and then half way to 8.
    errors = policy.compute_gradients(batch())[1].per_sample["td_error"]
    assert errors[0, 0] == pytest.approx(8 - (1 + 5 / 2), abs=0.01)


@pytest.mark.parametrize("other", [name for name in installed_backends() if name != "numpy"])
@pytest.mark.parametrize("algorithm", [DQN, APEX], ids=["DQN", "APEX"])
def test_backends_agree(algorithm, other):
    config = LOCAL | {"env": MaskedEnv, "hiddens": [8], "buffer_size": 1000}
    check_backend_parity(algorithm, config, ["numpy", other])


def test_fake_gpus_give_one_devices_gradients_and_errors(backend):
    config = LOCAL | {"env": MaskedEnv, "framework": backend, "buffer_size": 1000}
    check_shard_equivalence(APEX, config)


@pytest.mark.gpu(2)
def test_real_gpus_give_one_devices_gradients_and_errors(framework):
    config = LOCAL | {"env": PixelEnv, "framework": framework, "buffer_size": 1000}
    check_shard_equivalence(APEX, config, [2], fake_gpus=False, tolerance=1e-3)

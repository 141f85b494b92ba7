"""Distributions of returns, and noisy layers."""

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.api import numpy_ops, read_preset
from rlcore.testing import ConstantEnv, MaskedEnv, RandomEnv, check_learning, check_single_actions
from rlcore_apex import APEX, DQN, DQNTrainer
from rlcore_apex.values import projected

QUICK = {
    "framework": "numpy",
    "seed": 0,
    "num_workers": 0,
    "num_gpus": 0,
    "model": {"fcnet_hiddens": [16]},
    "rollout_fragment_length": 8,
    "buffer_size": 5000,
    "learning_starts": 100,
    "train_batch_size": 32,
    "training_intensity": 8,
    "target_network_update_freq": 0,
    "lr": 0.02,
    "gamma": 0.9,
    "timesteps_per_iteration": 500,
    "min_iter_time_s": 0,
}
GREEDY = {"exploration_config": {"initial_epsilon": 0, "final_epsilon": 0}}


@pytest.mark.parametrize(
    ("reward", "discount", "wanted"),
    [(0.5, 0.5, [0.1, 0.65, 0.25]), (0.5, 0, [0.5, 0.5, 0]), (9, 1, [0, 0, 1])],
)
def test_the_target_distribution(backend, reward, discount, wanted):
    atoms, masses = np.float32([0, 1, 2]), np.float32([0.2, 0.3, 0.5])
    found = projected(numpy_ops, reward + discount * atoms, masses, atoms)
    np.testing.assert_allclose(found, wanted, atol=1e-6)

    config = {"num_atoms": 3, "v_min": 0, "v_max": 2, "dueling": False, "framework": backend}
    config["env_config"] = {
        "observation_space": spaces.Box(0, 1),
        "action_space": spaces.Discrete(1),
    }
    with DQNTrainer(config, RandomEnv) as trainer:
        policy = trainer.get_policy()
    weights = {name: 0 * x for name, x in policy.get_weights().items()}
    policy.set_weights(weights | {"q/head/raw_advantages/b": np.log(masses)})
    policy.update_target()
    batch = {"obs": np.zeros((2, 1, 1), np.float32), "actions": np.zeros((1, 1), np.int64)}
    given = {"returns": reward, "discounts": discount, "weights": 1, "valid": 1}
    gradients, _ = policy.compute_gradients(
        batch | {k: np.float32([[x]]) for k, x in given.items()}
    )
    # A cross-entropy's gradient is the probabilities less their target.
    np.testing.assert_allclose(
        gradients["total/q/head/raw_advantages/b"], masses - wanted, atol=1e-6
    )


@pytest.mark.parametrize(
    "more", [{}, {"v_min": 0, "v_max": 20_000}, {"use_h_function": True}], ids=str
)
def test_the_atoms_suit_any_units(more):
    config = QUICK | {"num_atoms": 31, "timesteps_per_iteration": 3000} | more
    config |= {"lr_schedule": [[0, 0.03], [2400, 0.03], [3000, 0.001]]}
    config["wrappers"] = {"gymnasium.wrappers:TransformReward": {"func": lambda r: 1000 * r}}
    with DQNTrainer(config | {"env_config": {"truncates": True}}, ConstantEnv) as trainer:
        trainer.train()
        found = trainer.compute_single_action([1.0], full_fetch=True)[2]["q_values"]
    np.testing.assert_allclose(found, 10_000, rtol=0.05)


def test_each_environment_has_its_own_noise_and_evaluation_none():
    config = QUICK | GREEDY | {"noisy": True, "hiddens": [8], "num_envs_per_worker": 32}
    config["env_config"] = {
        "observation_space": spaces.Discrete(1),
        "action_space": spaces.Discrete(4),
    }
    with DQNTrainer(config, RandomEnv) as trainer:
        [(_, fragment)] = trainer.workers.sample_by_policy()
        policy = trainer.get_policy()
    assert len(set(fragment["actions"][0])) > 1
    means = policy.compute_actions([0] * 32, explore=False, full_fetch=True)[2]["q_values"]
    policy.set_weights({k: x * ("sigma" not in k) for k, x in policy.get_weights().items()})
    found = policy.compute_actions([0] * 32, explore=True, full_fetch=True)[2]["q_values"]
    np.testing.assert_allclose(found, means, atol=1e-6)


@pytest.mark.parametrize("algorithm", [DQN, APEX], ids=["DQN", "APEX"])
def test_the_preset_learns_within_the_mask(algorithm, backend):
    config = read_preset(algorithm, "rainbow").config | QUICK | {"framework": backend}
    check_learning(algorithm, config | {"env": MaskedEnv}, 0.9, 4000, greedy_episodes=20)


def test_the_noise_is_trained_and_the_policy_loads(tmp_path):
    with DQNTrainer(read_preset(DQN, "rainbow").config | QUICK, MaskedEnv) as trainer:
        before = trainer.get_policy().get_weights()
        trainer.train()
        check_single_actions(trainer)
        after = rlcore.load_policy(trainer.save(tmp_path)).get_weights()
    assert [(before[k] != after[k]).any() for k in before if "sigma" in k] == [True] * 4


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"num_atoms": 5, "v_min": 0}, "both v_min and v_max"),
        ({"num_atoms": 5, "v_min": 1, "v_max": 1}, "v_min the lower"),
        ({"noisy": True, "sigma0": 0}, "sigma0 above 0"),
        ({"num_atoms": 5, "model": {"vf_share_layers": False}}, "share their layers"),
    ],
)
def test_what_cannot_work_is_refused(config, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        DQNTrainer(config, MaskedEnv)


@pytest.mark.learning
def test_the_preset_learns_cartpole(backend):
    config = read_preset("DQN", "rainbow").config | {"env": "CartPole-v1", "framework": backend}
    check_learning(DQN, config, 400, 150_000, greedy_episodes=10)

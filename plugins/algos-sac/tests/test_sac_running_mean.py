import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import testing

MEAN = {
    "env": testing.RandomEnv,
    "env_config": {"action_space": spaces.Box(-2, 4, (2,))},
    "framework": "numpy",
    "seed": 0,
    "model": {"fcnet_hiddens": [16, 16]},
    "buffer_size": 2000,
    "learning_starts": 64,
    "train_batch_size": 32,
    "training_intensity": 16,
    "timesteps_per_iteration": 200,
    "lr": 0.005,
    "actor_tau": 0.1,
}
MATCH = MEAN | {"env": testing.MatchEnv}
SEEN = np.random.default_rng(0).standard_normal((20, 3), np.float32)


def greedy(policy):
    return policy.compute_actions(SEEN, explore=False)


def test_the_policy_is_the_running_mean_of_an_actor_that_trains_as_usual(backend):
    config = MEAN | {"framework": backend}
    (batch,) = testing.first_batches("SAC", config)
    with rlcore.build("SAC", config) as a, rlcore.build("SAC", config | {"actor_tau": 1}) as b:
        policy, usual = a.get_policy(), b.get_policy()
        wanted = usual.get_weights()
        for _ in range(5):
            policy.learn_on_batches([batch] * 2)
            usual.learn_on_batches([batch] * 2)
            for name, x in usual.get_weights().items():
                wanted[name] = 0.9 * wanted[name] + 0.1 * x if name.startswith("policy/") else x
        for name, x in policy.get_weights().items():
            np.testing.assert_allclose(x, wanted[name], atol=1e-5, err_msg=name)
        assert abs(greedy(policy) - greedy(usual)).max() > 0.01
        usual.set_weights(policy.get_weights())
        np.testing.assert_array_equal(greedy(policy), greedy(usual))


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.ray)])
def test_it_changes_nothing_of_the_training(workers):
    results, critics = [], []
    for tau in (0.01, 1):
        with rlcore.build("SAC", MATCH | {"actor_tau": tau, "num_workers": workers}) as trainer:
            results.append([trainer.train()["episode_reward_mean"] for _ in range(2)])
            critics.append(trainer.get_policy().get_weights()["q1/main/fc0/w"])
    rlcore.shutdown()
    assert results[0] == results[1]
    np.testing.assert_array_equal(*critics)


def test_weights_that_are_set_take_the_place_of_the_trained_actor_too():
    (batch,) = testing.first_batches("SAC", MEAN)
    with rlcore.build("SAC", MEAN | {"lr": 0}) as trainer:
        policy = trainer.get_policy()
        given = policy.get_weights()
        given["policy/head/policy/b"] += 0.5
        policy.set_weights(given)
        before = greedy(policy)
        policy.learn_on_batches([batch] * 20)
        np.testing.assert_allclose(greedy(policy), before, atol=1e-5)


def test_the_mean_keeps_its_actions_as_the_observations_statistics_move():
    config = MEAN | {"lr": 0.05, "actor_tau": 0.5}
    with rlcore.build("SAC", config) as trainer:
        trainer.train()
        before, policy = greedy(trainer.get_policy()), trainer.get_policy()
        weights = policy.get_weights()
        for _ in range(20):
            trainer.workers.sample()
        trainer.workers.sync_weights()
        assert (policy.get_weights()["policy/main/fc0/w"] != weights["policy/main/fc0/w"]).any()
        np.testing.assert_allclose(greedy(policy), before, atol=1e-4)


def test_a_restored_run_has_both_actors(tmp_path):
    (batch,) = testing.first_batches("SAC", MEAN)
    with rlcore.build("SAC", MEAN) as trainer:
        trainer.train()
        with rlcore.restore(trainer.save(tmp_path), {"env": testing.RandomEnv}) as restored:
            policies = trainer.get_policy(), restored.get_policy()
            for policy in policies:
                policy.learn_on_batches([batch] * 4)
            np.testing.assert_equal(*(policy.get_weights() for policy in policies))


@pytest.mark.parametrize(("first", "then"), [(0.1, 1), (1, 0.1)])
def test_a_resume_may_turn_it_on_or_off(first, then, tmp_path):
    with rlcore.build("SAC", MEAN | {"actor_tau": first}) as trainer:
        trainer.train()
        saved, before = trainer.save(tmp_path), greedy(trainer.get_policy())
    with rlcore.restore(saved, {"env": testing.RandomEnv, "actor_tau": then}) as trainer:
        np.testing.assert_array_equal(greedy(trainer.get_policy()), before)
        trainer.train()
        assert (greedy(trainer.get_policy()) != before).any()


def test_a_loaded_or_exported_policy_is_the_mean(tmp_path):
    pytest.importorskip("rlcore_deploy")
    onnxruntime = pytest.importorskip("onnxruntime")
    with rlcore.build("SAC", MEAN | {"model": {"layer_norm": "last"}}) as trainer:
        trainer.train()
        path, actions = trainer.save(tmp_path / "saved"), greedy(trainer.get_policy())
    np.testing.assert_array_equal(greedy(rlcore.load_policy(path)), actions)
    file = tmp_path / "policy.onnx"
    subprocess.run([sys.executable, "-m", "rlcore", "export", path, "--out", file], check=True)
    (exported,) = onnxruntime.InferenceSession(file).run(None, {"obs": SEEN})
    np.testing.assert_allclose(exported, actions, atol=1e-4)


@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "lstm_cell_size": 16}])
def test_the_mean_learns(model):
    config = MATCH | {"model": MEAN["model"] | model}
    testing.check_learning("SAC", config, 0.85, 4000, greedy_episodes=20)

"""`initial_weights` across algorithms and actions."""

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import RandomEnv

BASE = {"framework": "numpy", "seed": 0}


def saved(algorithm, folder, **config):
    with rlcore.build(algorithm, BASE | {"seed": 1} | config) as trainer:
        trainer.train()
        return trainer.save(folder), trainer.get_policy().get_weights()


def started(algorithm, path, actions, **config):
    config |= {"env_config": {"action_space": actions}, "initial_weights": path}
    with rlcore.build(algorithm, BASE | config, RandomEnv) as trainer:
        return trainer.get_policy().get_weights()


@pytest.mark.parametrize(
    ("algorithm", "actions", "network"),
    [
        ("PPO", spaces.Discrete(5), "policy"),
        ("PPO", spaces.Discrete(2, start=1), "policy"),
        ("DQN", spaces.Discrete(2), "q"),
        ("SAC", spaces.Box(-1, 1, (1,)), "policy"),
    ],
)
def test_what_fits_is_taken_only_when_asked_and_is_listed(
    algorithm, actions, network, tmp_path, caplog
):
    path, theirs = saved("PPO", tmp_path, env=RandomEnv, num_sgd_iter=1)
    with pytest.raises(rlcore.ConfigError, match="set initial_weights_partial to true"):
        started(algorithm, path, actions)
    ours = started(algorithm, path, actions, initial_weights_partial=True)
    np.testing.assert_equal(ours[f"{network}/main/fc1/w"], theirs["policy/main/fc1/w"])
    np.testing.assert_equal(ours["filter/auto/obs/mean"], theirs["filter/auto/obs/mean"])
    taken, fresh = caplog.messages[-1].split("Fresh:")
    assert f"{network}/main/fc0, {network}/main/fc1" in taken
    assert "/head/" in fresh
    assert "/head/" not in taken


def test_other_observations_are_refused_even_so(tmp_path):
    path, _ = saved("IMPALA", tmp_path, env="CartPole-v1")
    with pytest.raises(rlcore.ConfigError, match="observation space"):
        started("IMPALA", path, spaces.Discrete(2), initial_weights_partial=True)


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    """A clone of a rule that balances the pole."""
    obs = np.random.default_rng(0).normal(size=(4000, 4)).astype(np.float32) * [0.5, 0.4, 0.04, 0.3]
    recorded = {"obs": obs, "actions": (obs @ [0.1, 0.3, 6, 1.2] > 0) * 1}
    config = BASE | {"input": recorded | {"episode": np.arange(4000) // 100}, "num_workers": 0}
    config |= {"env": "CartPole-v1", "lr": 1e-3, "model": {"fcnet_hiddens": [64, 64]}}
    folder = tmp_path_factory.mktemp("clone")
    rlcore.run("BC", config, {"timesteps_total": 100_000}, out=folder)
    return folder


def test_a_clone_waits_for_its_values_through_a_resume_and_keeps_its_skill(
    cloned, backend, tmp_path
):
    config = {"env": "CartPole-v1", "seed": 0, "framework": backend, "initial_weights": cloned}
    actor, critic = "policy/head/policy/w", "policy/head/value/w"
    with rlcore.build("PPO", config) as trainer:
        first, _ = trainer.get_policy().get_weights(), trainer.train()
        trainer.save(tmp_path)
    with rlcore.restore(tmp_path) as trainer:
        results = [trainer.train() for _ in range(3)]
        waited = trainer.get_policy().get_weights()
        results += [trainer.train() for _ in range(6)]
        assert not np.array_equal(trainer.get_policy().get_weights()[actor], first[actor])
        assert trainer.evaluate(5)["episode_reward_mean"] > 475
    np.testing.assert_equal(waited[actor], first[actor])
    assert not np.array_equal(waited[critic], first[critic])
    assert min(x["episode_reward_mean"] for x in results[2:]) > 450


@pytest.mark.parametrize(
    ("algorithm", "env", "option", "own"),
    [
        ("DQN", "CartPole-v1", "initial_epsilon", 1.0),
        ("TD3", "Pendulum-v1", "random_timesteps", 1e4),
    ],
)
def test_a_trained_policy_skips_the_random_start(algorithm, env, option, own, tmp_path):
    config = {"env": env, "timesteps_per_iteration": 1}
    path, _ = saved(algorithm, tmp_path / "first", **config)

    def greedy_share(trainer):
        seen = np.random.default_rng(0).normal(
            size=(500, *trainer.get_policy().observation_space.shape)
        )
        both = [trainer.get_policy().compute_actions(seen, explore=x) for x in (True, False)]
        return np.mean(np.abs(both[0] - both[1]) < 0.5)

    config |= BASE | {"initial_weights": path}
    with rlcore.build(algorithm, config) as trainer:
        assert greedy_share(trainer) > 0.95
        with rlcore.restore(trainer.save(tmp_path / "second")) as resumed:
            assert greedy_share(resumed) > 0.95
    with rlcore.build(algorithm, config | {"exploration_config": {option: own}}) as trainer:
        assert greedy_share(trainer) < 0.6

"""A run that is not learning says so: once, with the figure and what to try."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward

import rlcore
from rlcore import testing

SMALL = {"framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [16]}}


class Line(gymnasium.Env):
    """Episodes of `length` steps that show noise, and pay `pay(rng, action)`."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, pay, length=10, actions=None):
        self.pay, self.length, self.action_space = pay, length, actions or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        obs = np.float32([self.np_random.random()])
        return obs, self.pay(self.np_random, action), self.steps == self.length, False, {}


@pytest.fixture
def said(caplog):
    def run(name, env, steps, **config):
        results = rlcore.run(name, SMALL | config, {"timesteps_total": steps}, env=env)
        texts = [text for result in results for text in result["warnings"]]
        assert texts == [record.getMessage() for record in caplog.records]
        assert len({text[:20] for text in texts}) == len(texts)
        assert not any("\n" in text for text in texts)
        return "\n".join(texts)

    return run


def test_no_update(said):
    text = said("DQN", "CartPole-v1", 4000, learning_starts=50_000)
    assert "No update has been made in 4," in text
    assert "Lower learning_starts (50,000)" in text


def test_a_policy_that_a_huge_value_loss_holds_still(said):
    def make():
        return TransformReward(gymnasium.make("CartPole-v1"), lambda reward: reward * 1e6)

    text = said("PPO", make, 24_000, reward_filter="NoFilter")
    assert "The policy is not moving" in text
    assert "Set reward_filter to auto" in text


def test_entropy_that_collapses_at_once(said):
    text = said("IMPALA", "CartPole-v1", 60_000, lr=3.0)
    assert "The entropy collapsed within" in text
    assert "ower lr (3)" in text


def test_values_that_explain_nothing(said):
    env = {"env_config": {"pay": lambda rng, action: rng.normal()}, "num_sgd_iter": 1}
    text = said("PPO", Line, 90_000, **env)
    assert "The values have explained nothing" in text
    assert "model.use_lstm" in text


def test_a_flat_return_is_no_stall_under_a_curriculum():
    config = {"env_config": {"pay": lambda rng, action: rng.normal()}, "num_sgd_iter": 1}
    config |= {"env_schedule": {"length": [[0, 10]]}}
    results = rlcore.run("PPO", SMALL | config, {"timesteps_total": 90_000}, env=Line)
    assert not any(result["warnings"] for result in results)


def test_no_episode(said):
    env = {"env_config": {"pay": lambda rng, action: 1.0, "length": -1}, "num_envs_per_worker": 2}
    text = said("IMPALA", Line, 16_000, **env)
    assert "No episode has ended in" in text
    assert "TimeLimit" in text


@pytest.mark.parametrize("reward", [0, -1])
def test_a_reward_that_tells_nothing(said, reward):
    text = said("IMPALA", Line, 60_000, env_config={"pay": lambda rng, action: reward})
    assert text.startswith("Every reward in 5")
    assert f"was {reward}," in text
    assert "entropy_coeff" in text


def test_a_constant_reward_is_healthy_where_episodes_differ_in_length(said):
    assert not said("IMPALA", "CartPole-v1", 60_000)


def test_a_policy_at_rest_at_the_best_return_is_healthy(said):
    env = {"pay": lambda rng, action: float(action), "length": 2}
    assert not said("PPO", Line, 60_000, env_config=env, lr=0.003)


def test_actions_at_their_bounds(said):
    def pay(rng, action):
        return -abs(float(action[0]) - 0.004)

    env = {"pay": pay, "actions": spaces.Box(0, 0.01, (1,))}
    text = said("IMPALA", Line, 40_000, env_config=env, normalize_actions=False, lr=1e-4)
    assert "of the Box actions are at their bounds" in text
    assert "Turn normalize_actions on" in text


def test_a_policy_that_settles_on_a_bound_because_it_pays_is_healthy(said):
    env = {"pay": lambda rng, action: float(action[0]), "actions": spaces.Box(0, 1, (1,))}
    assert not said("IMPALA", Line, 80_000, env_config=env, lr=0.01)


def test_a_dip_after_a_run_has_improved_is_healthy(said):
    steps = iter(range(10**6))

    def pay(rng, action):
        return rng.normal() + (6000 < next(steps) < 32_000)

    env = {"pay": pay, "actions": spaces.Box(0, 0.01, (1,))}
    assert not said("IMPALA", Line, 48_000, env_config=env, normalize_actions=False, lr=1e-4)


def test_a_policy_that_becomes_certain_because_it_is_right_is_healthy(said):
    assert not said("PPO", testing.MatchEnv, 30_000, lr=0.003)


def test_a_resumed_run_does_not_say_it_again(tmp_path):
    config = SMALL | {"env": testing.MatchEnv, "learning_starts": 10**6}

    def warnings(steps):
        results = rlcore.run("DQN", config, {"timesteps_total": steps}, out=tmp_path, resume=True)
        return [text for result in results for text in result["warnings"]]

    assert len(warnings(12_000)) == 1
    assert not warnings(20_000)

"""Short runs whose right answers are known."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.api import read_preset
from rlcore.testing import (
    ConstantEnv,
    MaskedEnv,
    MatchEnv,
    PixelEnv,
    check_learning,
    check_single_actions,
)
from rlcore_apex import APEX, DQN

both = pytest.mark.parametrize("algorithm", [DQN, APEX], ids=["DQN", "APEX"])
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


def q_values(algorithm, obs, **config):
    schedule = [[0, 0.03], [1200, 0.03], [1500, 0.001]]
    config = QUICK | {"lr_schedule": schedule, "timesteps_per_iteration": 1500} | config
    with rlcore.build(algorithm, config) as trainer:
        trainer.train()
        return trainer.compute_single_action(obs, full_fetch=True)[2]["q_values"]


@both
@pytest.mark.parametrize(("truncates", "value"), [(True, 10), (False, 1)])
def test_a_time_limit_is_bootstrapped_and_a_real_end_is_not(algorithm, backend, truncates, value):
    config = {"env": ConstantEnv, "env_config": {"truncates": truncates}, "framework": backend}
    np.testing.assert_allclose(q_values(algorithm, [1.0], **config), value, rtol=0.03)


class TwoRooms(gymnasium.Env):
    """One step from either room leads to room 1 and is cut off. Only a step from room 1 pays."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = int(self.np_random.integers(2))
        return self.room, {}

    def step(self, action):
        return 1, float(self.room), False, True, {}


def test_a_cut_off_episode_bootstraps_from_its_last_observation_and_not_the_reset():
    # From the next reset's observation it would be 0.5.
    assert q_values(DQN, 0, env=TwoRooms, gamma=0.5) == pytest.approx([1], abs=0.05)


class LateReward(gymnasium.Env):
    """Its episodes, with the reset, are two fragments of 4. The first one's last step pays."""

    observation_space, action_space = spaces.Discrete(8), spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return self.steps, float(self.steps == 4), self.steps == 7, False, {}


def test_a_reward_on_the_last_step_of_a_fragment_is_learned():
    found = q_values(DQN, 0, env=LateReward, rollout_fragment_length=4, n_step=3)
    assert found == pytest.approx([0.9**3], abs=0.03)


@pytest.mark.parametrize(
    ("algorithm", "counter"), [(DQN, "num_steps_sampled"), (APEX, "num_steps_trained")]
)
def test_the_target_follows_sampled_steps_for_dqn_and_trained_steps_for_apex(algorithm, counter):
    config = QUICK | {"target_network_update_freq": 200, "training_intensity": 4}
    with rlcore.build(algorithm, config, MatchEnv) as trainer:
        for _ in range(2):
            info = trainer.train()["info"]
            assert info["num_steps_trained"] > 2.5 * info["num_steps_sampled"]
            assert info["num_target_updates"] == info[counter] // 200


@pytest.mark.parametrize("exploration", ["EpsilonGreedy", "PerWorkerEpsilonGreedy", "SoftQ"])
def test_masks_are_obeyed_in_training_and_once_loaded(exploration, tmp_path):
    config = QUICK | {"exploration": exploration, "observation_filter": "MeanStdFilter"}
    config |= {"env_config": {"truncates": True}, "gamma": 0.5, "timesteps_per_iteration": 1500}
    with rlcore.build(DQN, config, MaskedEnv) as trainer:
        trainer.train()
        assert trainer.evaluate(20)["episode_reward_mean"] > 0.9
        check_single_actions(trainer)
        policy = rlcore.load_policy(trainer.save(tmp_path))
    assert policy.compute_single_action({"action_mask": [1, 1, 0, 0, 0], "progress": [0]}) == 1


@both
def test_compressed_images_are_learned(algorithm, framework):
    config = QUICK | {"env": PixelEnv, "framework": framework, "compress_observations": True}
    config |= {"lr": 1e-3, "timesteps_per_iteration": 200}
    check_learning(algorithm, config, 0.95, 4000, greedy_episodes=40)


def test_apex_reports_only_the_third_that_explores_least():
    config = QUICK | {"num_envs_per_worker": 3, "exploration": {"type": "PerWorkerEpsilonGreedy"}}
    config["exploration"] |= {"base_epsilon": 0.9, "alpha": 200}
    with rlcore.build(APEX, config, MatchEnv) as trainer:
        trainer.train()
        result = trainer.train()
    # With the first environment, which acts almost at random, the least return would be 0.
    assert result["episode_reward_min"] == 1
    assert result["episodes_total"] == result["timesteps_total"]


@pytest.mark.ray
def test_the_small_preset_learns_with_remote_workers_and_shards():
    config = read_preset(APEX, "small").config | {"env": MatchEnv, "timesteps_per_iteration": 1000}
    try:
        check_learning(APEX, config, 0.98, 20_000)
    finally:
        rlcore.shutdown()


@pytest.mark.slow
@both
@pytest.mark.parametrize("preset", ["atari", "atari-84"])
def test_the_atari_presets_train_on_pong(algorithm, framework, preset):
    pytest.importorskip("ale_py")
    config = read_preset(algorithm, preset).config | {"framework": framework, "seed": 0}
    config |= {"num_workers": 0, "num_gpus": 0, "buffer_size": 10_000, "train_batch_size": 32}
    config |= {"learning_starts": 2000, "timesteps_per_iteration": 2100, "min_iter_time_s": 0}
    with rlcore.build(algorithm, config | {"optimizer": {"debug": True}}, "ALE/Pong-v5") as trainer:
        while not (info := trainer.train()["info"])["num_updates"]:
            pass
    assert np.isfinite(info["learner"]["default_policy"]["total_loss"])
    assert info["replay_shard_0"]["bytes"] / info["replay_shard_0"]["size"] < 2000

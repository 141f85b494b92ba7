"""Q-learning with a memory."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.api import numpy_ops
from rlcore.testing import (
    MaskedEnv,
    PixelEnv,
    RandomEnv,
    check_backend_parity,
    check_learning,
    check_shard_equivalence,
    check_single_actions,
    first_batches,
    installed_backends,
)
from rlcore_apex import APEX, DQN, R2D2, R2D2_DEFAULT_CONFIG, R2D2Trainer
from rlcore_apex.values import compressed, expanded

MODEL = {"use_lstm": True, "fcnet_hiddens": [16], "lstm_cell_size": 16, "max_seq_len": 4}
QUICK = {
    "framework": "numpy",
    "seed": 0,
    "num_workers": 0,
    "num_gpus": 0,
    "model": MODEL,
    "rollout_fragment_length": 16,
    "buffer_size": 5000,
    "learning_starts": 100,
    "train_batch_size": 64,
    "training_intensity": 8,
    "target_network_update_freq": 0,
    "n_step": 2,
    "lr": 0.01,
    "gamma": 0.9,
    "timesteps_per_iteration": 500,
    "min_iter_time_s": 0,
}


class Recall(gymnasium.Env):
    """The third step pays for repeating the first observation, and ends the episode."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.steps += 1
        return 2, float(self.steps == 3 and action == self.cue), self.steps == 3, False, {}


def test_value_rescaling():
    values = np.float32([3, -8, 99, 0, 1e-4, -1e6])
    small = compressed(numpy_ops, values)
    np.testing.assert_allclose(small[:3], [1.003, -2.008, 9.099], rtol=1e-6)
    np.testing.assert_allclose(expanded(numpy_ops, small), values, rtol=1e-5)


def test_dqn_with_an_lstm_is_r2d2_but_for_what_is_given():
    given = {"model": {"use_lstm": True}, "train_batch_size": 128, "framework": "numpy"}
    with rlcore.build(DQN, given, Recall) as trainer:
        config = trainer.get_policy().config
    differing = {key for key, x in R2D2_DEFAULT_CONFIG.items() if config[key] != x}
    assert differing == {"train_batch_size", "framework", "env", "seed"}


@pytest.mark.parametrize("algorithm", [R2D2, APEX], ids=["R2D2", "APEX"])
def test_an_episode_shorter_than_the_burn_in_is_learned(algorithm, backend):
    config = QUICK | {"env": Recall, "burn_in": 8, "framework": backend}
    check_learning(algorithm, config, 1, 5000, greedy_episodes=30)


@pytest.mark.ray
@pytest.mark.slow
def test_windows_reach_remote_shards():
    config = QUICK | {"env": Recall, "num_workers": 1, "optimizer": {"num_replay_buffer_shards": 1}}
    try:
        check_learning(APEX, config, 1, 20_000, greedy_episodes=30)
    finally:
        rlcore.shutdown()


class Steady(Recall):
    """Long enough that the memory after the last step is like those that are trained on."""

    def step(self, action):
        self.steps += 1
        return 2, 1000.0, False, self.steps == 30, {}


def test_a_time_limit_is_bootstrapped_and_values_are_in_the_users_units():
    config = QUICK | {"timesteps_per_iteration": 3000}
    config["lr_schedule"] = [[0, 0.02], [2400, 0.02], [3000, 0.001]]
    with R2D2Trainer(config, Steady) as trainer:
        trainer.train()
        check_single_actions(trainer)
        state = trainer.get_policy().get_initial_state()
        found = trainer.compute_single_action(0, state)[2]["q_values"]
    np.testing.assert_allclose(found, 10_000, rtol=0.05)


def test_the_learner_sees_what_the_actor_saw_across_burn_in_and_episode_ends(backend):
    """With weights that stand still, its errors are the first priorities of the workers."""
    model = MODEL | {"lstm_use_prev_action": True, "lstm_use_prev_reward": True}
    config = QUICK | {"env": RandomEnv, "model": model, "framework": backend, "burn_in": 6}
    config |= {"observation_filter": "NoFilter", "reward_filter": "NoFilter", "n_step": 3}
    config["n_step_through_exploration"] = True

    def postprocess(fragment, policy):
        made = DQN.postprocess(fragment, policy)
        return made | {"expected": made["priorities"]}

    algorithm = R2D2.with_updates(name="Told", postprocess=postprocess)
    config |= {"worker_side_prioritization": True, "train_batch_size": 400}
    (batch,) = first_batches(algorithm, config)
    valid = batch["valid"]
    assert batch["episode_start"][7:].any()
    assert set(batch["burns"].ravel()) == {False, True}
    assert set(batch["n_steps"][valid]) == {1, 2, 3}
    with rlcore.build(algorithm, config) as trainer:
        errors = trainer.get_policy().compute_gradients(batch)[1].per_sample["td_error"]
    np.testing.assert_allclose(np.abs(errors[valid]), batch["expected"][valid], atol=1e-5)


def test_the_burn_in_gets_no_gradient():
    """An observation that comes only there would otherwise train its own first weights."""
    config = QUICK | {"env": Recall}
    (batch,) = first_batches(R2D2, config)
    batch["obs"][:4], batch["obs"][4:] = [1, 0, 0], [0, 1, 0]
    batch["episode_start"][:], batch["burns"][:] = False, True
    with rlcore.build(R2D2, config) as trainer:
        gradients, learned = trainer.get_policy().compute_gradients(batch)
        batch["obs"][:4] = [0, 0, 1]
        other = trainer.get_policy().compute_gradients(batch)[1]
    assert gradients["total/q/main/fc0/w"].any(axis=1).tolist() == [False, True, False]
    assert other.metrics["total_loss"] != learned.metrics["total_loss"]


def test_a_reward_in_the_burn_in_changes_nothing():
    def first_row_pays(amount):
        def postprocess(fragment, policy):
            fragment["rewards"][0] = amount
            return DQN.postprocess(fragment, policy)

        algorithm = R2D2.with_updates(name="Paid", postprocess=postprocess)
        config = QUICK | {"env": RandomEnv, "reward_filter": "NoFilter", "train_batch_size": 400}
        (batch,) = first_batches(algorithm, config)
        batch = {key: x[:, batch["burns"][0]] for key, x in batch.items()}
        with rlcore.build(algorithm, config) as trainer:
            return trainer.get_policy().compute_gradients(batch)[0]

    np.testing.assert_equal(first_row_pays(0), first_row_pays(100))


def test_saved_windows_are_resumed_and_other_lengths_left_out(tmp_path, caplog):
    config = QUICK | {"env": Recall}
    with R2D2Trainer(config) as trainer:
        size, path = trainer.train()["info"]["replay_size"], trainer.save(tmp_path)
    with R2D2Trainer(config) as trainer:
        trainer.restore(path)
        assert trainer.train()["info"]["replay_size"] >= size + 500
    with R2D2Trainer(config | {"burn_in": 2}) as trainer:
        trainer.restore(path)
        assert "windows of another length" in caplog.text
        assert trainer.train()["info"]["replay_size"] < size + 500


def test_burn_in_needs_a_memory():
    with pytest.raises(rlcore.ConfigError, match="burn_in is for a model with memory"):
        rlcore.build(DQN, {"burn_in": 4, "framework": "numpy"}, Recall)


@pytest.mark.parametrize("other", [name for name in installed_backends() if name != "numpy"])
@pytest.mark.parametrize("more", [{}, {"num_atoms": 5, "noisy": True}], ids=["plain", "rainbow"])
@pytest.mark.slow
def test_backends_agree(other, more):
    check_backend_parity(R2D2, QUICK | {"env": MaskedEnv, "lr": 1e-3} | more, ["numpy", other])


def test_fake_gpus_give_one_devices_gradients_and_errors(backend):
    config = {"env": RandomEnv, "framework": backend, "num_atoms": 5, "noisy": True}
    check_shard_equivalence(R2D2, QUICK | config)


@pytest.mark.gpu(2)
def test_real_gpus_give_one_devices_gradients_and_errors(framework):
    config = QUICK | {"env": PixelEnv, "framework": framework}
    check_shard_equivalence(R2D2, config, [2], fake_gpus=False, tolerance=1e-3)


def test_a_frame_is_stored_once(framework):
    env_config = {"observation_space": spaces.Box(0, 255, (64, 64, 1), np.uint8)}
    config = {"framework": framework, "env_config": env_config, "optimizer": {"debug": True}}
    config |= {"timesteps_per_iteration": 600, "learning_starts": 10_000, "buffer_size": 10_000}

    def bytes_a_step(algorithm):
        with rlcore.build(algorithm, config | {"seed": 0}, RandomEnv) as trainer:
            result = trainer.train()
        return result["info"]["replay_shard_0"]["bytes"] / result["timesteps_total"]

    assert 4096 < bytes_a_step(R2D2) < 1.3 * bytes_a_step(DQN)


@pytest.mark.learning
def test_it_balances_a_pole_without_seeing_a_velocity(backend):
    """A policy with no memory stays under 60."""

    def make():
        env = gymnasium.make("CartPole-v1")
        space = spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
        return gymnasium.wrappers.TransformObservation(env, lambda obs: obs[::2], space)

    check_learning(R2D2, {"env": make, "framework": backend}, 120, 200_000)

"""PPO in one process: what it learns, on which spaces, and that every backend agrees."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.api import read_preset
from rlcore.testing import (
    ConstantEnv,
    CueEnv,
    MaskedEnv,
    MatchEnv,
    PixelEnv,
    RandomEnv,
    check_backend_parity,
    check_learning,
    check_shard_equivalence,
    check_single_actions,
    check_units,
    first_batches,
    installed_backends,
)
from rlcore_ppo import DEFAULT_CONFIG, PPO, PPOTrainer

SMALL = {
    "seed": 0,
    "train_batch_size": 256,
    "num_sgd_iter": 4,
    "lr": 0.01,
    "model": {"fcnet_hiddens": [16]},
}
MEMORY = {
    "fcnet_hiddens": [16],
    "use_lstm": True,
    "lstm_cell_size": 16,
    "max_seq_len": 5,
    "lstm_use_prev_action": True,
    "lstm_use_prev_reward": True,
}
NEST = spaces.Dict(
    {
        "move": spaces.Box(-2, 3, (2,)),
        "more": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    }
)
ACTIONS = [
    spaces.Discrete(3, start=5),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
    spaces.Box(-2, 3, (2, 1)),
    NEST,
]
EVERY_TERM = SMALL | {
    "env": RandomEnv,
    "env_config": {"action_space": NEST},
    "lr": 0.001,
    "entropy_coeff": 0.01,
    "kl_coeff": 0.2,
    "vf_clip_param": 0.5,
}
MODELS = pytest.mark.parametrize("model", [SMALL["model"], MEMORY], ids=["mlp", "lstm"])


def learner_metrics(result):
    return result["info"]["learner"]["default_policy"]


def test_the_defaults_learn_cartpole():
    check_learning("PPO", {"env": "CartPole-v1"}, 80, 25_000)


@pytest.mark.parametrize(("truncates", "value"), [(True, 10), (False, 1)])
def test_a_truncated_episode_goes_on_in_value_and_a_terminated_one_ends(backend, truncates, value):
    config = SMALL | {"framework": backend, "gamma": 0.9, "train_batch_size": 16, "lr": 0.03}
    config |= {"env_config": {"truncates": truncates}, "lr_schedule": [[300, 0.03], [700, 0.002]]}
    with PPOTrainer(config, ConstantEnv) as trainer:
        while trainer.train()["timesteps_total"] < 700:
            pass
        _, _, extra = trainer.compute_single_action(np.ones(1, np.float32), full_fetch=True)
    assert extra["vf_preds"] == pytest.approx(value, rel=0.03)


@pytest.mark.parametrize("space", ACTIONS, ids=lambda space: type(space).__name__)
def test_every_action_space_is_learned(space):
    config = SMALL | {"env": MatchEnv, "env_config": {"action_space": space}, "framework": "numpy"}
    check_learning("PPO", config, 0.85, 10_000)


def test_nested_observations_train_and_act(backend):
    observations = spaces.Dict({"a": NEST, "b": spaces.MultiDiscrete([2, 2])})
    config = {"env_config": {"observation_space": observations}, "framework": backend}
    with PPOTrainer(EVERY_TERM | config | {"observation_filter": "MeanStdFilter"}) as trainer:
        assert learner_metrics(trainer.train())["grad_gnorm"] > 0
        check_single_actions(trainer)


def test_images_are_learned(framework):
    config = SMALL | {"env": PixelEnv, "framework": framework, "lr": 0.002}
    check_learning("PPO", config, 0.9, 5000)


@pytest.mark.parametrize("truncates", [False, True])
def test_a_mask_is_obeyed_in_sampling_and_in_the_entropy(backend, truncates):
    config = SMALL | {"env": MaskedEnv, "env_config": {"truncates": truncates}, "gamma": 0.5}
    config |= {"framework": backend, "entropy_coeff": 0.01, "kl_coeff": 0.1}
    first = rlcore.run("PPO", config | {"lr": 0}, {"training_iteration": 1})[0]
    assert learner_metrics(first)["entropy"] == pytest.approx(np.log(2), abs=1e-3)
    check_learning("PPO", config, 0.8, 10_000)


def test_a_cue_is_remembered_with_an_lstm(backend):
    config = SMALL | {"env": CueEnv, "framework": backend, "model": MEMORY | {"max_seq_len": 10}}
    check_learning("PPO", config, 0.9, 15_000)


def test_a_cue_stays_at_chance_without_an_lstm():
    config = SMALL | {"env": CueEnv, "framework": "numpy"}
    config["metrics_num_episodes_for_smoothing"] = 1000
    results = rlcore.run("PPO", config, {"timesteps_total": 15_000})
    assert results[-1]["episode_reward_mean"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("shared", [True, False])
def test_before_an_update_the_learner_agrees_with_the_actor(backend, shared):
    # Fragments of 12 steps end inside a sequence, and all but the first start inside an episode.
    config = EVERY_TERM | {"framework": backend, "model": MEMORY | {"vf_share_layers": shared}}
    config |= {"rollout_fragment_length": 12, "train_batch_size": 192, "sgd_minibatch_size": 130}
    (batch,) = first_batches("PPO", config)
    assert batch["valid"].shape == (5, 26)
    assert batch["episode_start"][1:].any() and batch["state/0"].any()
    with PPOTrainer(config) as trainer:
        found = trainer.get_policy().evaluate_batch(batch)
    for key in ("action_logp", "vf_preds"):
        np.testing.assert_allclose(
            found[key][batch["valid"]], batch[key][batch["valid"]], atol=1e-5
        )


@MODELS
def test_every_step_is_trained_on_in_each_pass_and_the_loss_sees_one_shape(model):
    shapes = set()

    def note_shapes(batch, settings):
        shapes.add(str({key: x.shape for key, x in batch.items()}))
        return PPO.prepare_batch(batch, settings)

    config = EVERY_TERM | {"framework": "numpy", "model": model, "sgd_minibatch_size": 110}
    results = rlcore.run(
        PPO.with_updates(prepare_batch=note_shapes), config, {"training_iteration": 3}
    )
    assert len({result["timesteps_this_iter"] for result in results}) > 1
    assert results[-1]["info"]["num_steps_trained"] == 4 * results[-1]["timesteps_total"]
    assert len(shapes) == 1


@MODELS
@pytest.mark.parametrize("other", [name for name in installed_backends() if name != "numpy"])
def test_backends_agree(other, model):
    check_backend_parity("PPO", EVERY_TERM | {"model": model}, ["numpy", other])


@MODELS
def test_fake_gpus_give_one_devices_gradients(backend, model):
    check_shard_equivalence("PPO", EVERY_TERM | {"framework": backend, "model": model}, [3])


def test_two_fake_gpus_learn(backend):
    config = SMALL | {"env": MatchEnv, "framework": backend, "num_gpus": 2, "_fake_gpus": True}
    check_learning("PPO", config, 0.9, 5000)


@MODELS
@pytest.mark.gpu(2)
def test_real_gpus_give_one_devices_gradients(framework, model):
    config = EVERY_TERM | {"framework": framework, "model": model}
    check_shard_equivalence("PPO", config, [2], fake_gpus=False, tolerance=1e-4)


@pytest.mark.gpu(1)
def test_a_real_gpu_learns(framework):
    config = read_preset(PPO, "cartpole").config | {"framework": framework, "num_gpus": 1}
    check_learning("PPO", config, 150, 50_000)


def test_a_seed_decides_the_weights(backend):
    def weights(seed):
        with PPOTrainer(EVERY_TERM | {"framework": backend, "seed": seed}) as trainer:
            for _ in range(2):
                trainer.train()
            return np.concatenate([x.ravel() for x in trainer.get_policy().get_weights().values()])

    first = weights(1)
    assert np.array_equal(first, weights(1))
    assert not np.array_equal(first, weights(2))


def test_schedules_override_their_settings():
    config = SMALL | {"env": MatchEnv, "framework": "numpy", "vf_loss_coeff": 0}
    config |= {"clip_param_schedule": [[0, 0.3], [256, 0.1]], "entropy_coeff_schedule": [[0, 2]]}
    metrics = learner_metrics(rlcore.run("PPO", config, {"timesteps_total": 256})[-1])
    assert metrics["clip_param"] == pytest.approx(0.1)
    assert metrics["total_loss"] == pytest.approx(metrics["policy_loss"] - 2 * metrics["entropy"])


@pytest.mark.parametrize(
    ("other", "key", "value"),
    [
        ("minibatch_size", "sgd_minibatch_size", 32),
        ("num_epochs", "num_sgd_iter", 3),
        ("lambda_", "lambda", 0.5),
    ],
)
def test_rllibs_later_spellings_win_over_a_copy_of_the_defaults(other, key, value):
    with PPOTrainer(DEFAULT_CONFIG | {other: value, "framework": "numpy"}, MatchEnv) as trainer:
        assert trainer.config[key] == value


@pytest.mark.parametrize(
    ("key", "value"),
    [("lambda", 1.1), ("clip_param", 0), ("kl_coeff", -1), ("vf_clip_param", 0), ("kl_target", 0)],
)
def test_an_impossible_setting_is_refused_by_name(key, value):
    with pytest.raises(rlcore.ConfigError, match=f"{key} cannot be {value}"):
        PPOTrainer({key: value}, MatchEnv)


def test_a_users_vector_environment_keeps_the_batch_size():
    config = {"framework": "numpy", "train_batch_size": 256, "num_sgd_iter": 1}
    with rlcore.build("PPO", config, lambda: gymnasium.make_vec("CartPole-v1", 64)) as trainer:
        assert 200 < trainer.train()["timesteps_this_iter"] <= 256


def test_it_learns_in_any_units():
    check_units("PPO", {"env": "CartPole-v1", "framework": "numpy"}, 120, 40_000)


def test_target_kl_ends_the_passes_over_a_batch():
    def updates(target):
        config = {"framework": "numpy", "seed": 0, "train_batch_size": 512, "target_kl": target}
        with rlcore.build("PPO", config, "CartPole-v1") as trainer:
            return trainer.train()["info"]["num_updates"]

    assert 0 < updates(1e-5) < updates(1e-3) < updates(1.0) == updates(None)


@pytest.mark.parametrize("free", [True, False])
def test_initial_log_std_is_the_first_spread(free):
    config = {"framework": "numpy", "seed": 0, "initial_log_std": -2}
    with rlcore.build("PPO", config | {"model": {"free_log_std": free}}, "Pendulum-v1") as trainer:
        torques = trainer.get_policy().compute_actions(np.zeros((4000, 3)))
    assert torques.std() == pytest.approx(2 * np.exp(-2), rel=0.05)

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.api import read_preset
from rlcore.testing import (
    ConstantEnv,
    RandomEnv,
    check_backend_parity,
    check_shard_equivalence,
    check_single_actions,
    first_batches,
)
from rlcore_impala import DEFAULT_CONFIG, IMPALA, ImpalaTrainer

pytestmark = pytest.mark.filterwarnings("ignore:.*CartPole-v0")
LSTM = {"use_lstm": True, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
SMALL = {
    "env": RandomEnv,
    "seed": 0,
    "num_envs_per_worker": 7,
    "rollout_fragment_length": 10,
    "train_batch_size": 70,
}


@pytest.fixture(scope="module", autouse=True)
def no_ray_left():
    yield
    rlcore.shutdown()


def default_config(backend):
    config = DEFAULT_CONFIG.copy()
    config.update(num_gpus=0, framework=backend, seed=0)
    return config


@pytest.mark.parametrize("workers", [None, pytest.param(2, marks=pytest.mark.ray)])
@pytest.mark.parametrize("use_lstm", [False, True])
def test_it_builds_trains_and_acts(backend, use_lstm, workers):
    config = default_config(backend)
    config["model"] = config["model"] | LSTM | {"use_lstm": use_lstm}
    config["num_aggregation_workers"] = int(use_lstm)
    config["num_workers"] = workers or config["num_workers"]
    with ImpalaTrainer(config=config, env="CartPole-v0") as trainer:
        assert trainer.train()["info"]["num_steps_trained"] > 0
        check_single_actions(trainer)
        assert len(trainer.get_policy().get_initial_state()) == 2 * use_lstm


def test_the_schedule_wins(backend):
    config = default_config(backend) | {"lr": 0.1, "lr_schedule": [[0, 0.0005], [10000, 0.000001]]}
    with ImpalaTrainer(config=config, env="CartPole-v0") as trainer:
        assert trainer.get_policy().cur_lr == 0.0005
        first, second = (trainer.train()["info"]["learner"]["default_policy"] for _ in range(2))
    assert second["cur_lr"] < first["cur_lr"] < 0.0005


def test_two_fake_gpus_learn(backend):
    config = default_config(backend) | {"_fake_gpus": True, "num_gpus": 2}
    config["train_batch_size"] *= 2
    config["model"] = config["model"] | {"use_lstm": True}
    with ImpalaTrainer(config=config, env="CartPole-v0") as trainer:
        assert any(trainer.train()["episode_reward_mean"] > 55 for _ in range(200))


@pytest.mark.parametrize(("truncates", "value"), [(True, 10), (False, 1)])
def test_a_truncated_episode_bootstraps_and_a_terminated_one_does_not(backend, truncates, value):
    config = SMALL | {"framework": backend, "gamma": 0.9, "env_config": {"truncates": truncates}}
    with rlcore.build("impala", config, ConstantEnv) as trainer:
        for _ in range(3):
            trainer.train()
        _, _, extra = trainer.compute_single_action([1.0], full_fetch=True)
    assert extra["vf_preds"] == pytest.approx(value, rel=0.02)


@pytest.mark.parametrize("rule", ["adam", "rmsprop"])
@pytest.mark.parametrize("model", [{}, LSTM | {"max_seq_len": 4}], ids=["mlp", "lstm"])
def test_each_backend_matches_numpy(framework, model, rule):
    actions = {"action_space": spaces.Box(-1, 1, (2,))}
    config = SMALL | {"model": model, "opt_type": rule, "env_config": actions}
    check_backend_parity(IMPALA, config, ["numpy", framework])


def test_fake_gpus_give_one_devices_gradients(backend):
    check_shard_equivalence(
        IMPALA, SMALL | {"framework": backend, "model": LSTM | {"max_seq_len": 4}}
    )


@pytest.mark.gpu(2)
def test_real_gpus_give_one_devices_gradients(framework):
    config = SMALL | {"framework": framework, "model": LSTM}
    check_shard_equivalence(IMPALA, config, [2], fake_gpus=False, tolerance=1e-4)


def policy_loss(batch, **config):
    with rlcore.build(IMPALA, SMALL | {"framework": "numpy"} | config) as trainer:
        return trainer.get_policy().compute_gradients(batch)[1].metrics["policy_loss"]


def test_a_step_whose_change_has_been_made_leaves_the_policy_gradient():
    (batch,) = first_batches(IMPALA, SMALL | {"framework": "numpy"})
    assert policy_loss(batch) == policy_loss(batch, max_ratio_shift=None)
    # Every action is now twice as likely as when it was taken.
    batch["action_logp"] -= np.float32(np.log(2))
    for reward, left_out in ((100, True), (-100, False)):
        batch["rewards"][:] = reward
        assert policy_loss(batch, max_ratio_shift=None) != 0
        assert (policy_loss(batch) == 0) == left_out


def test_the_entropy_schedule_reaches_the_loss():
    config = SMALL | {
        "framework": "numpy",
        "entropy_coeff_schedule": [[0, 3], [1, 2]],
        "vf_loss_coeff": 0,
    }
    with rlcore.build(IMPALA, config) as trainer:
        found = trainer.train()["info"]["learner"]["default_policy"]
    assert found["total_loss"] == pytest.approx(
        found["policy_loss"] - 2 * found["entropy"], rel=1e-4
    )


def test_the_value_layer_learns_faster_by_its_factor():
    config = SMALL | {"framework": "numpy", "vf_lr_factor": 7, "adam_epsilon": 1e-12}
    with rlcore.build(IMPALA, config) as trainer:
        trainer.optimizer.step()
        weights = trainer.get_policy().get_weights()
    ratio = weights["policy/head/value/b"][0] / weights["policy/head/policy/b"][0]
    assert abs(ratio) == pytest.approx(7, rel=1e-3)


def test_atari_has_the_standard_preprocessing_and_unclipped_scores(framework):
    pytest.importorskip("ale_py")
    config = read_preset(IMPALA, "atari-84").config | {
        "framework": framework,
        "seed": 0,
        "num_envs_per_worker": 2,
        "env_config": {"max_num_frames_per_episode": 1000},
    }
    with rlcore.build(IMPALA, config, "ALE/SpaceInvaders-v5") as trainer:
        fragments = [trainer.workers.sample()[0] for _ in range(14)]
        scores = trainer.workers.episodes.summary()
        trainer.get_policy().learn_on_batch(fragments[-1])
    assert (fragments[0]["obs"].shape, fragments[0]["obs"].dtype) == ((21, 2, 4, 84, 84), np.uint8)
    assert max(fragment["rewards"].max() for fragment in fragments) == 1
    # An invader is worth at least 5 points.
    assert scores["episode_reward_max"] >= 5
    assert scores["episode_reward_max"] % 5 == 0

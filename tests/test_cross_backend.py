"""One algorithm gives the same numbers on every backend, and checkpoints move between them."""

import sys

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import (
    MatchEnv,
    RandomEnv,
    check_backend_parity,
    first_batches,
    installed_backends,
)

pytestmark = pytest.mark.skipif(
    not {"torch", "tf", "jax"} <= set(installed_backends()), reason="needs all three frameworks"
)

SMALL = {"num_envs_per_worker": 8, "rollout_fragment_length": 12, "train_batch_size": 96}
# A smaller epsilon magnifies rounding, where a gradient is nearly zero.
RULES = {
    "adam": {"opt_type": "adam", "adam_epsilon": 1e-5, "lr": 1e-3},
    "rmsprop": {"opt_type": "rmsprop", "epsilon": 1e-5, "lr": 1e-3},
}
LSTM = {
    "use_lstm": True,
    "max_seq_len": 5,
    "lstm_use_prev_action": True,
    "lstm_use_prev_reward": True,
}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("model", [{}, LSTM], ids=["mlp", "lstm"])
def test_loss_gradients_and_ten_updates_agree(model, rule):
    config = {"env": "CartPole-v1", "model": model, **SMALL, **RULES[rule]}
    # Each is held against NumPy, so any two lie within 1e-4.
    check_backend_parity(
        "IMPALA", config, ["numpy", "torch", "tf", "jax"], updates=10, tolerance=5e-5
    )


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "model", "rule"),
    [
        (image(16, 16, 3), {}, "adam"),
        (image(2, 16, 12), {}, "rmsprop"),
        (image(10, 10, 3), {"conv_filters": [[4, 4, 2], [8, [5, 5], 1]]}, "adam"),
        (spaces.Dict(camera=image(12, 12, 1), gear=spaces.Discrete(3)), LSTM, "adam"),
    ],
    ids=["channels last", "channels first", "padded", "nested with an lstm"],
)
def test_convolutions_agree(space, model, rule):
    config = {"env": RandomEnv, "env_config": {"observation_space": space}, "model": model}
    config |= SMALL | RULES[rule]
    if rule == "rmsprop":
        # Its first steps are ten times lr. At 1e-3 they throw ReLUs across zero, and torch then
        # parts as far from itself, with its weights nudged by 1e-7, as from TensorFlow.
        config["lr"] = 1e-4
    check_backend_parity("IMPALA", config, ["torch", "tf", "jax", "numpy"], tolerance=1e-4)


@pytest.mark.parametrize(("first", "second"), [("torch", "tf"), ("tf", "torch")])
def test_a_checkpoint_resumes_and_keeps_learning_on_the_other_framework(first, second, tmp_path):
    config = {"env": MatchEnv, "env_config": {"action_space": spaces.Discrete(4)}, "seed": 0}
    config |= SMALL | RULES["adam"] | {"framework": first, "timesteps_per_iteration": 200}
    (batch,) = first_batches("IMPALA", config)
    with rlcore.build("IMPALA", config) as trainer:
        before = trainer.train()
        path = trainer.save(tmp_path / "checkpoint")
        trainer.get_policy().learn_on_batch(batch)
        expected = trainer.get_policy().get_weights()
    assert before["episode_reward_mean"] < 0.6

    with rlcore.restore(path, config={"framework": second}) as trainer:
        assert trainer.config["framework"] == second
        # The next update is the same only if Adam's moments and count came along.
        trainer.get_policy().learn_on_batch(batch)
        for name, weight in trainer.get_policy().get_weights().items():
            np.testing.assert_allclose(weight, expected[name], atol=1e-5, err_msg=name)
        results = [trainer.train() for _ in range(40)]
    assert results[0]["training_iteration"] == 2
    assert results[0]["timesteps_total"] > before["timesteps_total"]
    assert results[-1]["episode_reward_mean"] > 0.9


@pytest.mark.parametrize("name", ["IMPALA", "PPO", "DQN"])
def test_torch_reruns_our_algorithms_steps(name, caplog, monkeypatch):
    """A loss that torch cannot record still trains, at half the speed and with a line of log."""
    monkeypatch.setattr(sys, "gettrace", lambda: None)
    config = {"framework": "torch", "seed": 0, "env": "CartPole-v1"}
    (batch,) = first_batches(name, config)
    with rlcore.build(name, config) as trainer, caplog.at_level("INFO", "rlcore"):
        for _ in range(8):
            trainer.get_policy().learn_on_batch(batch)
    assert not caplog.messages

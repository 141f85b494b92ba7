import numpy as np
import pytest
import torch

import rlcore
from rlcore.testing import (
    REFERENCE,
    CueEnv,
    PixelEnv,
    RandomEnv,
    check_backend_conformance,
    check_backend_parity,
    check_learning,
    check_shard_equivalence,
    first_batches,
)

TORCH = {"framework": "torch", "seed": 0}
LSTM = {"use_lstm": True, "max_seq_len": 5}
on_torch = pytest.mark.parametrize("framework", ["torch"])


def test_it_conforms():
    check_backend_conformance("torch")


def test_it_learns_a_memory_task_on_two_fake_gpus():
    config = TORCH | {"env": CueEnv, "model": {"use_lstm": True}, "num_gpus": 2, "_fake_gpus": True}
    check_learning(REFERENCE, config, 0.9, 60_000)


@pytest.mark.parametrize("env", [RandomEnv, PixelEnv])
def test_fake_gpus_give_one_devices_gradients(env):
    check_shard_equivalence(REFERENCE, TORCH | {"env": env, "model": LSTM})


@pytest.mark.parametrize(
    ("rule", "peer", "options"),
    [("adam", torch.optim.Adam, {}), ("rmsprop", torch.optim.RMSprop, {"momentum": 0.5})],
)
@pytest.mark.parametrize("width", [8, 128])  # Adam has another kernel for many weights.
def test_the_update_rules_match_torch_optim(rule, peer, options, width):
    config = TORCH | {"env": RandomEnv, "opt_type": rule, "lr": 1e-3, **options}
    config["model"] = {"fcnet_hiddens": [width, width]}
    (batch,) = first_batches(REFERENCE, config)
    with rlcore.build(REFERENCE, config) as trainer:
        policy = trainer.get_policy()
    weights = {name: torch.tensor(x) for name, x in policy.get_weights().items()}
    optimizer = peer(weights.values(), lr=1e-3, eps=1e-5, **options)
    for _ in range(5):
        gradients, _ = policy.compute_gradients(batch)
        policy.apply_gradients(gradients)
        for name, weight in weights.items():
            weight.grad = torch.tensor(gradients[f"total/{name}"])
        optimizer.step()
    for name, value in policy.get_weights().items():
        np.testing.assert_allclose(value, weights[name], atol=1e-6)


def test_the_kernels_for_large_batches_match_numpy():
    config = {"seed": 0, "env": RandomEnv, "num_envs_per_worker": 32, "train_batch_size": 1024}
    check_backend_parity(REFERENCE, config | {"rollout_fragment_length": 32}, ["numpy", "torch"])


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(rlcore.ConfigError, match="99 GPUs.*num_gpus"):
        rlcore.build(REFERENCE, TORCH | {"num_gpus": 99}, RandomEnv)


@on_torch
@pytest.mark.gpu(1)
def test_it_learns_pixels_on_a_gpu_with_batches_staged_ahead(framework):
    staged = {"num_gpus": 1, "num_multi_gpu_tower_stacks": 2, "train_batch_size": 64}
    check_learning(REFERENCE, TORCH | {"env": PixelEnv} | staged, 0.9, 30_000)


@on_torch
@pytest.mark.gpu(2)
def test_two_gpus_give_the_cpus_gradients(framework):
    config = TORCH | {"env": RandomEnv, "model": LSTM}
    check_shard_equivalence(REFERENCE, config, [2], fake_gpus=False, tolerance=1e-4)


def test_a_model_that_writes_to_its_input_gets_a_copy():
    class Scaling(torch.nn.Module):
        def __init__(self, obs_space, action_space, num_outputs):
            super().__init__()

        def forward(self, obs):
            obs *= 10
            return obs

    with rlcore.build(
        REFERENCE, TORCH | {"model": {"custom_model": Scaling}}, RandomEnv
    ) as trainer:
        observations = np.ones((2, 3), np.float32)
        trainer.get_policy().compute_actions(observations)
    assert (observations == 1).all()

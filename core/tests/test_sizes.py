"""Backends pick kernels by size. Each side of every such choice gives the same numbers."""

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import testing
from rlcore._plugins import host
from rlcore.api import Head, Network, policy_head
from rlcore.testing import REFERENCE, PixelEnv, RandomEnv

# Rows of 4 and 8 straddle 256 elements, and rows of 64 straddle 4,096 and 16,384.
SHAPES = [(1, 1), (3, 2), (63, 4), (64, 4), (600, 8), (600, 9), (300, 15), (300, 16)]
SHAPES += [(63, 64), (64, 64), (256, 64), (257, 64)]


def run(name, function, *arrays):
    """A function's value and gradients, compiled, after it has been called a few times."""
    backend = host.require("backend", name).load()()
    device = backend.devices(0, False)[0]

    def loss(inputs):
        y = function(backend.ops, *inputs)
        return backend.ops.sum_of_products(y, y) * 0.5, [backend.ops.stop_gradient(y)]

    compiled = backend.compile(lambda *inputs: backend.gradients(loss, inputs), small=True)
    with backend.on(device):
        for _ in range(6):
            gradients, (y,) = compiled(*(backend.tensor(x, device) for x in arrays))
    return backend.array(y), [backend.array(x) for x in gradients]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5 * np.abs(expected).max() + 1e-6)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_tanh_softmax_and_sums_of_any_size(backend, shape):
    x = normal(*shape)
    exact = x.astype(np.float64)
    y, (slope,) = run(backend, lambda ops, x: ops.tanh(x), x)
    close(y, np.tanh(exact))
    close(slope, np.tanh(exact) / np.cosh(exact) ** 2)

    logs = exact - np.log(np.exp(exact).sum(-1, keepdims=True))
    y, (slope,) = run(backend, lambda ops, x: ops.log_softmax(x), x)
    close(y, logs)
    close(slope, logs - np.exp(logs) * logs.sum(-1, keepdims=True))

    y, _ = run(backend, lambda ops, x: ops.sum(x * 3.0 + x, -1), x)
    close(y, 4 * exact.sum(-1))


@pytest.mark.parametrize("rows", [63, 64])
@pytest.mark.parametrize("outputs", [1, 2, 15, 16])
def test_dense_layers_of_any_size(backend, rows, outputs):
    x, w, b = normal(rows, 64), normal(64, outputs), normal(outputs)
    exact = x.astype(np.float64) @ w + b
    y, slopes = run(backend, lambda ops, *inputs: ops.dense(*inputs), x, w, b)
    close(y, exact)
    for found, expected in zip(slopes, (exact @ w.T, x.T @ exact, exact.sum(0)), strict=True):
        close(found, expected)


@pytest.mark.parametrize("rule", ["adam", "rmsprop"])
@pytest.mark.parametrize("factor", [1, 10])
@pytest.mark.parametrize("width", [64, 128], ids=["9,000 weights", "34,000 weights"])
def test_update_rules_of_any_size_with_a_rate_for_one_head(framework, width, factor, rule):
    def networks(settings, spaces):
        heads = {"policy": policy_head(spaces), "value": Head(critic=True, lr_factor=factor)}
        return {"policy": Network(heads)}

    config = {"env": RandomEnv, "model": {"fcnet_hiddens": [width] * 2}}
    config |= {"opt_type": rule, "lr": 1e-4}
    algorithm = REFERENCE.with_updates(networks=networks)
    testing.check_backend_parity(algorithm, config, ["numpy", framework], updates=6)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_update_too_large_to_record_is_the_same(framework, threads):
    config = {"env": RandomEnv, "model": {"fcnet_hiddens": [512]}, "lr": 1e-4}
    config |= {"num_envs_per_worker": 8, "rollout_fragment_length": 1024, "train_batch_size": 8192}
    config |= {"num_learner_threads": threads}
    testing.check_backend_parity(REFERENCE, config, ["numpy", framework], updates=6)


@pytest.mark.parametrize("length", [31, 32, 70], ids=["512 rows", "528 rows", "1,136 rows"])
def test_values_that_are_computed_in_pieces_are_each_rows_own(length):
    config = {"env": RandomEnv, "framework": "numpy", "rollout_fragment_length": length}
    with rlcore.build(REFERENCE, config) as trainer:
        (fragment,) = trainer.workers.sample()
        obs = fragment["obs"].reshape(-1, 3)
        *_, extras = trainer.get_policy().compute_actions(obs, full_fetch=True)
    close(fragment["vf_preds"].ravel(), extras["vf_preds"])


@pytest.mark.parametrize("size", [7, 8, 16, 17, 23, 24, 30, 63, 64, 140])
def test_images_of_any_size_train_and_act(framework, size):
    config = {"env_config": {"size": size}, "framework": framework, "num_envs_per_worker": 2}
    config |= {"rollout_fragment_length": 4, "train_batch_size": 8, "timesteps_per_iteration": 1}
    with rlcore.build(REFERENCE, config, PixelEnv) as trainer:
        before = trainer.get_policy().get_weights()
        trainer.train()
        after = trainer.get_policy().get_weights()
        testing.check_single_actions(trainer)
    assert any("conv0" in name for name in after) == (size >= 8)
    assert all((after[name] != x).any() for name, x in before.items() if name.endswith("/w"))


def test_a_wide_observation_at_the_defaults(framework):
    config = {"env": RandomEnv, "env_config": {"observation_space": spaces.Discrete(500)}}
    testing.check_backend_parity(REFERENCE, config | {"lr": 1e-4}, ["numpy", framework])

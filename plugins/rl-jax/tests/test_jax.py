import os
import subprocess
import sys
from importlib.util import find_spec

import jax
import numpy as np
import pytest

import rlcore
from rlcore import testing
from rlcore_jax import convolution
from rlcore_jax.ops import Bfloat16Ops, JaxOps

ALGORITHMS = [
    pytest.param(name, marks=pytest.mark.skipif(not find_spec(package), reason=f"needs {package}"))
    for name, package in (
        ("IMPALA", "rlcore_impala"),
        ("PPO", "rlcore_ppo"),
        ("DQN", "rlcore_apex"),
    )
]


def test_it_conforms():
    testing.check_backend_conformance("jax")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_unchanged_algorithm_computes_what_it_does_on_numpy(algorithm):
    testing.check_backend_parity(algorithm, {"env": testing.RandomEnv}, ["numpy", "jax"])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_unchanged_algorithm_learns(algorithm):
    config = {"env": testing.MatchEnv, "framework": "jax"}
    testing.check_learning(algorithm, config, 1.0, 30_000, greedy_episodes=20)


@pytest.mark.learning
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_unchanged_algorithm_learns_cartpole(algorithm):
    config = {"env": "CartPole-v1", "framework": "jax"}
    result = testing.check_learning(algorithm, config, 450, 400_000, greedy_episodes=10)
    print(f"\n{algorithm} on jax: {result['timesteps_total']} steps")


def test_its_checkpoint_resumes_on_another_backend(tmp_path):
    config = {"env": testing.MatchEnv, "framework": "jax"}
    with rlcore.build(testing.REFERENCE, config) as trainer:
        trainer.train()
        weights, path = trainer.get_policy().get_weights(), trainer.save(tmp_path)
    rlcore.register_algorithm(testing.REFERENCE)
    with rlcore.restore(path, config | {"framework": "numpy"}) as trainer:
        np.testing.assert_equal(trainer.get_policy().get_weights(), weights)
        assert trainer.train()["training_iteration"] == 2


def test_replicas_on_devices_of_their_own_give_the_gradients_of_one():
    """XLA can show the CPU as several devices, which it keeps apart as it does GPUs."""
    program = """
import jax
from rlcore import testing
assert len(jax.devices("cpu")) == 2
config = {"env": testing.MatchEnv, "framework": "jax"}
testing.check_shard_equivalence(testing.REFERENCE, config, [2])
"""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", program], env=env, check=True, timeout=300)


@pytest.mark.gpu(2)
@pytest.mark.parametrize("backend", ["jax"])
def test_two_real_gpus_give_the_gradients_of_one(backend):
    config = {"env": testing.MatchEnv, "framework": backend}
    testing.check_shard_equivalence(testing.REFERENCE, config, [2], fake_gpus=False)


@pytest.mark.slow
def test_a_second_process_finds_the_compiled_programs(tmp_path):
    program = """
import jax, rlcore, rlcore_jax.backend
from rlcore import testing
rlcore_jax.backend.JaxBackend()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.split("/")[-1]))
with rlcore.build(testing.REFERENCE, {"framework": "jax", "seed": 0}, testing.MatchEnv) as trainer:
    trainer.train()
print(events.count("cache_misses"), events.count("cache_hits"))
"""
    env, command = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, [sys.executable, "-c", program]
    first, second = (subprocess.check_output(command, env=env, timeout=300).split() for _ in "12")
    assert int(first[0]) > 0
    assert second == [b"0", first[0]]


def test_the_faster_tanh_is_as_exact_as_float32_allows():
    x = np.concatenate([np.geomspace(1e-30, 1, 5000), np.linspace(1, 12, 200_000), [1e30, np.inf]])
    x = np.concatenate([x, -x, [0, np.nan]]).astype(np.float32)
    y = np.asarray(jax.jit(JaxOps().tanh)(x))
    np.testing.assert_allclose(y, np.tanh(x.astype(np.float64)), rtol=5e-7)
    assert np.nanmax(np.abs(y)) <= 1


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("sides", [(4, 64), (64, 64), (64, 2)])
def test_a_large_layer_has_the_gradients_of_jaxs_own_functions(activation, sides):
    rng, ops = np.random.default_rng(0), JaxOps()
    x, w, weights = (
        rng.normal(size=shape).astype(np.float32) / 4
        for shape in ((2048, sides[0]), sides, (2048, sides[1]))
    )
    x[0], b = 0, np.zeros(sides[1], np.float32)  # relu's gradient at 0 is 0.

    def gradients(dense, activate):
        loss = jax.grad(lambda *given: (activate(dense(*given)) * weights).sum(), (0, 1, 2))
        return jax.jit(loss)(x, w, b)

    ours = gradients(ops.dense, getattr(ops, activation))
    theirs = gradients(lambda x, w, b: x @ w + b, getattr(jax.nn, activation))
    for found, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("images", "kernel", "stride", "padding", "ops", "tolerance"),
    [
        ((11, 84, 84, 4), (8, 8), 4, (0, 0, 0, 0), JaxOps(), 1e-5),  # The last group is short.
        ((3, 23, 18, 3), (4, 3), 2, (1, 2, 0, 1), JaxOps(), 1e-5),
        ((2, 17, 19, 2), (6, 4), 4, (0, 0, 0, 0), JaxOps(), 1e-5),  # Some pixels are in no patch.
        ((2, 9, 9, 1), (1, 2), 3, (0, 0, 0, 0), JaxOps(), 1e-5),
        ((1, 12, 14, 5), (11, 11), 2, (0, 0, 0, 0), JaxOps(), 1e-5),  # It leaves one row.
        ((4, 20, 20, 8), (4, 4), 2, (0, 1, 0, 1), Bfloat16Ops(), 2e-2),
    ],
)
def test_a_convolution_by_patches_is_xlas_own(images, kernel, stride, padding, ops, tolerance):
    rng = np.random.default_rng(0)
    shapes = images, (32, *kernel, images[-1]), (32,)
    given = [rng.normal(size=shape).astype(np.float32) for shape in shapes]

    def with_gradients(convolve, *options):
        def run(*given):
            y, backward = jax.vjp(lambda *xs: convolve(*xs, stride, padding, *options), *given)
            return y, *backward(np.random.default_rng(1).normal(size=y.shape).astype(np.float32))

        return jax.jit(run)(*given)

    theirs = with_gradients(convolution.whole, ops.product_dtype)
    for found, wanted in zip(with_gradients(ops.conv2d), theirs, strict=True):
        assert found.dtype == wanted.dtype == np.float32
        np.testing.assert_allclose(found, wanted, atol=tolerance * np.abs(wanted).max())

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import rlcore
from rlcore import testing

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

"""Several devices, fake and real, and what the backend asks of TensorFlow's runtime."""

import subprocess
import sys

import pytest

import rlcore
from rlcore.testing import (
    REFERENCE,
    CueEnv,
    MatchEnv,
    PixelEnv,
    RandomEnv,
    check_learning,
    check_shard_equivalence,
)
from rlcore_tf.loading import tf
from rlcore_tf.ops import TfOps
from rlcore_tf.runtime import Runtime

LSTM = {"use_lstm": True, "lstm_use_prev_action": True, "lstm_cell_size": 16, "max_seq_len": 4}
CONFIG = {"env": RandomEnv, "framework": "tf", "model": LSTM}
on_tf = pytest.mark.parametrize("backend", ["tf"])


def test_fake_gpus_give_one_devices_gradients():
    check_shard_equivalence(REFERENCE, CONFIG, counts=[2, 3])


def test_two_fake_gpus_learn():
    gpus = {"num_gpus": 2, "_fake_gpus": True, "num_multi_gpu_tower_stacks": 2}
    check_learning(REFERENCE, {"env": MatchEnv, "framework": "tf", **gpus}, 0.9, 20_000)


def test_more_gpus_than_there_are_is_refused():
    with pytest.raises(rlcore.Error, match="ask for 99 GPUs, but the tf backend finds"):
        rlcore.build(REFERENCE, CONFIG | {"num_gpus": 99})


@on_tf
@pytest.mark.gpu(1)
@pytest.mark.parametrize("env", [MatchEnv, PixelEnv])
def test_a_real_gpu_learns(backend, env):
    check_learning(REFERENCE, {"env": env, "framework": backend, "num_gpus": 1}, 0.9, 20_000)
    assert tf.config.experimental.get_memory_info("GPU:0")["peak"] > 0


@on_tf
@pytest.mark.gpu(2)
def test_two_real_gpus_give_one_devices_gradients_and_learn(backend):
    tf.config.experimental.enable_tensor_float_32_execution(False)
    check_shard_equivalence(REFERENCE, CONFIG, counts=[2], fake_gpus=False)
    check_learning(REFERENCE, CONFIG | {"env": CueEnv, "num_gpus": 2}, 0.9, 60_000)


@on_tf
@pytest.mark.gpu(1)
def test_a_real_gpu_is_not_touched_by_a_run_on_the_cpu(backend):
    script = """
import rlcore
from rlcore.testing import REFERENCE, PixelEnv
with rlcore.build(REFERENCE, {"env": PixelEnv, "framework": "tf"}) as trainer:
    trainer.train()
import tensorflow as tf
assert not tf.config.list_logical_devices("GPU")
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs in TensorFlow's settings, each with whether its memory grows."""
    visible = {"first": False, "second": False}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: list(visible))
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda kept, kind: visible.clear())
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", visible.__setitem__)
    return visible


def test_gpus_that_are_asked_for_grow_and_stay_visible(gpus):
    runtime = Runtime()
    runtime.find_gpus()
    runtime.avoid_gpus()
    assert gpus == {"first": True, "second": True}


def test_a_cpu_run_hides_the_gpus_and_a_later_gpu_run_is_told_why(gpus, caplog):
    runtime = Runtime()
    runtime.avoid_gpus()
    assert not gpus
    runtime.find_gpus()
    assert "started TensorFlow without GPUs" in caplog.text


def test_a_run_computes_without_tf32_and_leaves_the_programs_choice(monkeypatch):
    is_on, seen, dense = (
        tf.config.experimental.tensor_float_32_execution_enabled,
        set(),
        TfOps.dense,
    )
    monkeypatch.setattr(TfOps, "dense", lambda *given: seen.add(is_on()) or dense(*given))
    config = {"framework": "tfe", "timesteps_per_iteration": 0}
    with rlcore.build(REFERENCE, config, MatchEnv) as trainer:
        trainer.train()
    assert seen == {False}
    assert is_on()

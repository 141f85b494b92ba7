"""What only a new process shows: imports, logs, and a TensorFlow that the program started."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import os, sys
import pytest
import rlcore
from rlcore.testing import REFERENCE, RandomEnv, check_shard_equivalence
CONFIG = {"env": RandomEnv, "framework": "tf"}
"""


def run(script, **variables):
    env = {key: x for key, x in os.environ.items() if not key.startswith(("TF_", "KERAS_"))}
    command = [sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, env=env | variables, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr
    return done


def test_the_plugin_lists_its_names_without_importing_tensorflow():
    run("""
from rlcore_tf.plugin import rlcore_backends
assert list(rlcore_backends()) == ["tf", "tf2", "tfe"]
assert not {"tensorflow", "keras"} & set(sys.modules)
""")


def test_a_missing_tensorflow_names_the_extra():
    run(r"""
import importlib.util
importlib.util.find_spec = lambda name, find=importlib.util.find_spec: (
    None if name == "tensorflow" else find(name)
)
with pytest.raises(rlcore.Error, match=r"pip install './plugins/rl-tf\[tensorflow\]'"):
    rlcore.build(REFERENCE, CONFIG)
""")


def test_a_run_is_silent_and_keras_matters_only_to_a_custom_model():
    script = """
with rlcore.build(REFERENCE, CONFIG) as trainer:
    trainer.train()
assert "keras" not in sys.modules and "TF_ENABLE_ONEDNN_OPTS" not in os.environ
print("trained", file=sys.stderr)

import tensorflow as tf
from tensorflow.keras.layers import Dense
assert tf.config.threading.get_intra_op_parallelism_threads() == 1
assert tf.keras.layers.Dense is Dense

import keras
keras.backend.backend = lambda: "jax"
with pytest.raises(rlcore.Error, match="run on jax.*KERAS_BACKEND=tensorflow"):
    rlcore.build(REFERENCE, CONFIG | {"model": {"custom_model": lambda *_: Dense(3)}})
"""
    done = run(script)
    assert done.stdout == ""
    assert done.stderr.startswith("trained\n")


@pytest.mark.slow
def test_a_tensorflow_that_the_program_started_is_used_as_it_is_on_three_devices():
    """Logical CPUs are separate devices to TensorFlow, so tensors cross as they do between GPUs."""
    run("""
import tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
tf.ones(2) + 1

from rlcore_tf.runtime import runtime
runtime.find_gpus = lambda: [x.name for x in tf.config.list_logical_devices("CPU")]
config = CONFIG | {"model": {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 4}}
check_shard_equivalence(REFERENCE, config, counts=[3], fake_gpus=False)
with rlcore.build(REFERENCE, CONFIG | {"num_gpus": 3}) as trainer:
    trainer.train()
    (trace,) = trainer.get_policy()._steps._steps["learn", (1,)]._traces.values()
products = [op for op in trace.graph._function.graph.get_operations() if op.type == "MatMul"]
assert {op.device[-5:] for op in products} >= {"CPU:1", "CPU:2"}
assert tf.config.threading.get_intra_op_parallelism_threads() == 0

tf.compat.v1.disable_eager_execution()
with pytest.raises(rlcore.Error, match="disable_eager_execution"):
    rlcore.build(REFERENCE, CONFIG)
""")

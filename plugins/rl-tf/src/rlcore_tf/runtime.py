"""Import TensorFlow, and set what it fixes for the whole process."""

import os
from contextlib import suppress
from importlib.util import find_spec

from rlcore import ConfigError

if find_spec("tensorflow") is None:
    raise ConfigError("TensorFlow is missing: pip install './plugins/rl-tf[tensorflow]'")

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
import tensorflow as tf

__all__ = ["find_gpus", "limit_threads", "tf"]


def limit_threads(count: int) -> None:
    with suppress(RuntimeError):  # TensorFlow has started, and its pools stay as they are.
        tf.config.threading.set_intra_op_parallelism_threads(count)
        tf.config.threading.set_inter_op_parallelism_threads(1)


def find_gpus() -> list[str]:
    with suppress(RuntimeError):
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    return [gpu.name for gpu in tf.config.list_logical_devices("GPU")]

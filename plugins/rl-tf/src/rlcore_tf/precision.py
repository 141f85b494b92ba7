"""True float32 on a GPU, where products by default keep 10 bits of their factors (TF32)."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rlcore_tf.loading import tf

_lock = threading.Lock()
_found: list[bool] = []
"""The switch as each open context found it. It is the whole process's, across threads."""


@contextmanager
def true_float32() -> Iterator[None]:
    """TensorFlow reads the switch as it launches a kernel, and as XLA compiles."""
    switches = tf.config.experimental
    with _lock:
        _found.append(switches.tensor_float_32_execution_enabled())
        switches.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _lock:
            switches.enable_tensor_float_32_execution(_found.pop())

"""Threads and GPUs, which TensorFlow fixes for the whole process when it makes its first tensor."""

import logging
from contextlib import suppress

from rlcore_tf.loading import tf

_LOG = logging.getLogger("rlcore")


class Runtime:
    """Each setter gives way to a program that has configured or started TensorFlow itself."""

    def __init__(self) -> None:
        self._threads: int | None = None
        self._gpus_wanted = self._gpus_hidden = False

    def limit_threads(self, count: int) -> None:
        threading = tf.config.threading
        if self._threads is None and threading.get_intra_op_parallelism_threads():
            return
        try:
            threading.set_intra_op_parallelism_threads(count)
            if not threading.get_inter_op_parallelism_threads():
                threading.set_inter_op_parallelism_threads(1)
            self._threads = count
        except RuntimeError:
            if self._threads and self._threads < count:
                _LOG.warning(
                    "This run could use %d threads, but an earlier one in this process has fixed "
                    "TensorFlow's at %d.",
                    count,
                    self._threads,
                )

    def avoid_gpus(self) -> None:
        """As it starts, TensorFlow takes memory on every GPU it sees, even to run on the CPU."""
        if not self._gpus_wanted and tf.config.get_visible_devices("GPU"):
            with suppress(RuntimeError):
                tf.config.set_visible_devices([], "GPU")
                self._gpus_hidden = True

    def find_gpus(self) -> list[str]:
        """Start TensorFlow on the GPUs, with memory that is taken as it is needed."""
        self._gpus_wanted = True
        if self._gpus_hidden:
            _LOG.warning(
                "An earlier run in this process started TensorFlow without GPUs. To keep them, "
                "start with the run that needs them, or make a tensor before the first run."
            )
        for gpu in tf.config.get_visible_devices("GPU"):
            # ValueError: the program has given this GPU a memory limit.
            with suppress(RuntimeError, ValueError):
                tf.config.experimental.set_memory_growth(gpu, True)
        return [gpu.name for gpu in tf.config.list_logical_devices("GPU")]


runtime = Runtime()

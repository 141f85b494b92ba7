"""Gradients and devices in TensorFlow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array, Backend, CustomModel, Tensor
from rlcore_tf.loading import tf
from rlcore_tf.ops import TfOps
from rlcore_tf.precision import true_float32
from rlcore_tf.runtime import runtime
from rlcore_tf.tracing import Traced

_CPU = "/device:CPU:0"


class TfBackend(Backend):
    name = "tf"
    ops = TfOps()

    def __init__(self) -> None:
        if not tf.compat.v1.executing_eagerly_outside_functions():
            raise ConfigError(
                "The tf backend needs TensorFlow 2's behaviour. Remove the call to "
                "disable_eager_execution() or disable_v2_behavior()."
            )

    def devices(self, num_gpus: int, fake: bool) -> Sequence[Any]:
        if fake or not num_gpus:
            runtime.avoid_gpus()
            return [_CPU] * max(num_gpus, 1)
        return runtime.find_gpus()[:num_gpus]

    def tensor(self, array: Array, device: Any) -> Tensor:
        with tf.device(device):
            return tf.constant(array)

    def stage(self, columns: Mapping[str, Array], device: Any) -> dict[str, Tensor]:
        with tf.device(device):
            return {name: tf.constant(column) for name, column in columns.items()}

    def array(self, tensor: Tensor) -> Array:
        return np.asarray(tensor.numpy())

    def move(self, tensor: Tensor, device: Any) -> Tensor:
        with tf.device(device):
            return tf.identity(tensor)

    @contextmanager
    def on(self, device: Any) -> Iterator[None]:
        with tf.device(device), true_float32():
            yield

    def gradients(
        self, fn: Callable[[Sequence[Tensor]], tuple[Tensor, Any]], parameters: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Any]:
        # The loss also holds the parameters as constants, which must stay off the tape.
        leaves = [tf.identity(parameter) for parameter in parameters]
        with tf.GradientTape() as tape:
            tape.watch(leaves)
            value, aux = fn(leaves)
        found = tape.gradient(value, leaves, unconnected_gradients="zero")
        return [tf.convert_to_tensor(x) for x in found], aux

    def compile(self, fn: Callable[..., Any], *, small: bool) -> Callable[..., Any]:
        return Traced(fn, xla=small)

    def set_threads(self, count: int) -> None:
        runtime.limit_threads(count)

    def wrap_model(self, build: Callable[[], Any], seed: int, obs: Any) -> CustomModel:
        from rlcore_tf.models import build_model

        with tf.device(_CPU):
            return build_model(build, seed, obs)


class EagerTfBackend(TfBackend):
    """Traces nothing, so that a debugger or `print` sees the values in a loss or a model."""

    name = "tfe"

    def compile(self, fn: Callable[..., Any], *, small: bool) -> Callable[..., Any]:
        return fn

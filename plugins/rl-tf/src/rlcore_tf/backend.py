"""Gradients and devices in TensorFlow."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from rlcore.api import Array, Backend, CustomModel, Tensor
from rlcore_tf.ops import TfOps
from rlcore_tf.runtime import find_gpus, limit_threads, tf

_CPU = "/device:CPU:0"


class TfBackend(Backend):
    name = "tf"
    ops = TfOps()

    def devices(self, num_gpus: int, fake: bool) -> Sequence[Any]:
        if fake or not num_gpus:
            return [_CPU] * max(num_gpus, 1)
        return find_gpus()[:num_gpus]

    def tensor(self, array: Array, device: Any) -> Tensor:
        with tf.device(device):
            return tf.constant(array)

    def array(self, tensor: Tensor) -> Array:
        return np.asarray(tensor.numpy())

    def move(self, tensor: Tensor, device: Any) -> Tensor:
        with tf.device(device):
            return tf.identity(tensor)

    def on(self, device: Any) -> AbstractContextManager[object]:
        scope: AbstractContextManager[object] = tf.device(device)
        return scope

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
        traced: Callable[..., Any] = tf.function(fn, autograph=False)
        return traced

    def set_threads(self, count: int) -> None:
        limit_threads(count)

    def wrap_model(self, build: Callable[[], Any], seed: int, obs: Any) -> CustomModel:
        from rlcore_tf.models import KerasModel, seeded

        with seeded(seed), tf.device(_CPU):
            return KerasModel(build(), obs)


class EagerTfBackend(TfBackend):
    """Traces nothing, so that a debugger or `print` sees the values in a loss or a model."""

    name = "tfe"

    def compile(self, fn: Callable[..., Any], *, small: bool) -> Callable[..., Any]:
        return fn

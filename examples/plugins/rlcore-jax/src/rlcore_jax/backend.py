"""Gradients and devices in JAX."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from rlcore.api import Array, Backend, Tensor
from rlcore_jax.ops import JaxOps


class JaxBackend(Backend):
    name = "jax"
    ops = JaxOps()

    def __init__(self) -> None:
        self._spread = False
        """Whether the replicas are on several devices, which one `jax.jit` cannot span."""

    def devices(self, num_gpus: int, fake: bool) -> Sequence[Any]:
        if fake or not num_gpus:
            cpus = jax.devices("cpu")
            found = [cpus[i % len(cpus)] for i in range(max(num_gpus, 1))]
        else:
            found = [device for device in jax.devices() if device.platform == "gpu"][:num_gpus]
        self._spread |= len(set(found)) > 1
        return found

    def tensor(self, array: Array, device: Any) -> Tensor:
        return jax.device_put(array, device)

    def array(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def stage(self, columns: Mapping[str, Array], device: Any) -> dict[str, Tensor]:
        staged: dict[str, Tensor] = jax.device_put(dict(columns), device)
        return staged

    def move(self, tensor: Tensor, device: Any) -> Tensor:
        return jax.device_put(tensor, device) if self._spread else tensor

    def gradients(
        self, fn: Callable[[Sequence[Tensor]], tuple[Tensor, Any]], parameters: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Any]:
        gradients, aux = jax.grad(fn, has_aux=True)(list(parameters))
        return gradients, aux

    def compile(self, fn: Callable[..., Any], *, small: bool) -> Callable[..., Any]:
        return fn if self._spread else jax.jit(fn)

    def set_threads(self, count: int) -> None:
        # JAX has no call for this. XLA reads the variable once, when it starts.
        os.environ["PJRT_NPROC"] = str(count)

"""Gradients and devices in JAX."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import jax
import numpy as np

from rlcore import ConfigError
from rlcore.api import Array, Backend, CustomModel, Tensor, cpu_features, keep_freed_memory
from rlcore_jax.kernels import compiler_options
from rlcore_jax.loop import Loop
from rlcore_jax.ops import Bfloat16Ops, JaxOps
from rlcore_jax.process import keep_compilations, share_gpu_memory
from rlcore_jax.replicas import ByReplica, is_tracing

_PUTS_TO_COMPILE = 16


@cache
def _device(name: str) -> Any:
    """Devices go by names such as "gpu:1", because JAX's own do not pickle."""
    platform, _, number = name.partition(":")
    return jax.local_devices(backend=platform)[int(number)]


@cache
def _copier(device: str) -> Any:
    return jax.jit(lambda x: x, out_shardings=jax.sharding.SingleDeviceSharding(_device(device)))


class JaxBackend(Backend):
    name = "jax"
    ops = JaxOps()

    def __init__(self) -> None:
        self._spread = False
        """Whether the replicas are on several devices."""
        self._puts: Counter[Any] = Counter()
        share_gpu_memory()
        keep_compilations()
        keep_freed_memory()

    def devices(self, num_gpus: int, fake: bool) -> Sequence[Any]:
        if fake or not num_gpus:
            found = [f"cpu:{i % jax.local_device_count('cpu')}" for i in range(max(num_gpus, 1))]
        else:
            gpus = sum(device.platform == "gpu" for device in jax.local_devices())
            found = [f"gpu:{i}" for i in range(min(gpus, num_gpus))]
        self._spread |= len(set(found)) > 1
        return found

    def tensor(self, array: Array, device: Any) -> Tensor:
        """A compiled copy takes a fraction of the time, once its form has come often enough."""
        if type(array) is np.ndarray and device.startswith("cpu"):
            self._puts[form := (array.shape, array.dtype, device)] += 1
            if self._puts[form] > _PUTS_TO_COMPILE:
                return _copier(device)(array)
        return jax.device_put(array, _device(device))

    def array(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def arrays(self, tensors: Sequence[Tensor]) -> list[Array]:
        return list(map(np.asarray, jax.device_get(list(tensors))))

    def stage(self, columns: Mapping[str, Array], device: Any) -> dict[str, Tensor]:
        staged: dict[str, Tensor] = jax.device_put(dict(columns), _device(device))
        return staged

    def move(self, tensor: Tensor, device: Any) -> Tensor:
        return self.tensor(tensor, device) if self._spread else tensor

    def on(self, device: Any) -> AbstractContextManager[object]:
        """By default a GPU keeps 10 bits of a product's factors (TF32)."""
        scope: AbstractContextManager[object] = jax.default_matmul_precision("float32")
        return scope

    def gradients(
        self, fn: Callable[[Sequence[Tensor]], tuple[Tensor, Any]], parameters: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Any]:
        derivative = jax.grad(fn, has_aux=True)
        gradients, aux = (jax.jit(derivative) if is_tracing.get() else derivative)(list(parameters))
        return gradients, aux

    def compile(self, fn: Callable[..., Any], *, small: bool) -> Callable[..., Any]:
        return ByReplica(fn) if self._spread else jax.jit(fn, compiler_options=compiler_options())

    def compile_loop(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return Loop(fn)

    def use_bfloat16(self, device: Any) -> bool:
        if device.startswith("gpu"):
            found = float(getattr(_device(device), "compute_capability", "0").split(".")[0]) >= 8
        else:
            found = "bfloat16" in cpu_features()
        if found:
            self.ops = Bfloat16Ops()
        return found

    def set_threads(self, count: int) -> None:
        # JAX has no call for this. XLA reads the variable once, when it starts.
        os.environ["PJRT_NPROC"] = str(count)

    def wrap_model(self, build: Callable[..., Any], seed: int, obs: Any) -> CustomModel:
        try:
            from rlcore_jax.models import FlaxModel
        except ModuleNotFoundError as error:
            raise ConfigError(
                f"A custom model on jax needs Flax ({error}). Add it: pip install flax. For a "
                "model of another framework, set framework to torch or tf."
            ) from None
        with jax.default_device(_device("cpu:0")):
            return FlaxModel(build, seed)

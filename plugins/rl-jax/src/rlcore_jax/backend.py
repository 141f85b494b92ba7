"""Gradients and devices in JAX."""

import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from platformdirs import user_cache_path

from rlcore import ConfigError
from rlcore.api import Array, Backend, CustomModel, Tensor, cpu_features
from rlcore_jax.kernels import compiler_options
from rlcore_jax.loop import Loop
from rlcore_jax.ops import Bfloat16Ops, JaxOps
from rlcore_jax.replicas import ByReplica, is_tracing

_CACHE_BYTES = 2**29


@cache
def _device(name: str) -> Any:
    """Devices go by names such as "gpu:1", because JAX's own do not pickle."""
    platform, _, number = name.partition(":")
    return jax.local_devices(backend=platform)[int(number)]


def _keep_compilations() -> None:
    """Unless the program has a cache of its own. Machines that share a home keep theirs apart."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        processor = zlib.crc32(" ".join(sorted(cpu_features())).encode())
        folder = user_cache_path("rlcore") / f"jax-{processor:08x}"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


class JaxBackend(Backend):
    name = "jax"
    ops = JaxOps()

    def __init__(self) -> None:
        self._spread = False
        """Whether the replicas are on several devices."""
        _keep_compilations()

    def devices(self, num_gpus: int, fake: bool) -> Sequence[Any]:
        if fake or not num_gpus:
            found = [f"cpu:{i % jax.local_device_count('cpu')}" for i in range(max(num_gpus, 1))]
        else:
            gpus = sum(device.platform == "gpu" for device in jax.local_devices())
            found = [f"gpu:{i}" for i in range(min(gpus, num_gpus))]
        self._spread |= len(set(found)) > 1
        return found

    def tensor(self, array: Array, device: Any) -> Tensor:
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

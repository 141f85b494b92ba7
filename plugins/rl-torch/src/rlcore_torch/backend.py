"""Gradients and devices in torch."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch

from rlcore.api import Array, Backend, CustomModel, Tensor, keep_freed_memory
from rlcore_torch.models import TorchModel
from rlcore_torch.ops import Bfloat16Ops, TorchOps
from rlcore_torch.precision import true_float32
from rlcore_torch.products import has_bfloat16

_CPU = torch.device("cpu")


@cache
def _rerun() -> Any:
    """Recording rests on names that are private to torch, so it is tried out first."""
    try:
        from rlcore_torch.rerun.function import Rerun, try_out

        try_out()
    except (ImportError, AttributeError, TypeError) as error:
        logging.getLogger("rlcore").warning(
            "torch %s cannot record the training step, which is slower for it: %s",
            *(torch.__version__, error),
        )
        return None
    return Rerun


def fetched_together(tensors: Sequence[Tensor]) -> list[Array]:
    """One copy to the host, of all their bytes."""
    parts = [x.detach().contiguous().reshape(-1).view(torch.uint8) for x in tensors]
    pieces = torch.cat(parts).cpu().split_with_sizes([len(x) for x in parts])
    pairs = zip(pieces, tensors, strict=True)
    return [piece.clone().view(x.dtype).reshape(x.shape).numpy() for piece, x in pairs]


@contextmanager
def _on_gpu(device: torch.device) -> Iterator[None]:
    with torch.cuda.device(device), true_float32:
        yield


class TorchBackend(Backend):
    name = "torch"
    changes_threads = True
    compiles_exactly = True
    ops = TorchOps()

    def __init__(self) -> None:
        self._upload_streams: dict[torch.device, Any] = {}

    def devices(self, num_gpus: int, fake: bool) -> Sequence[Any]:
        if fake or not num_gpus:
            return [_CPU] * max(num_gpus, 1)
        return [torch.device("cuda", i) for i in range(min(num_gpus, torch.cuda.device_count()))]

    def tensor(self, array: Array, device: Any) -> Tensor:
        if array.ndim and min(array.strides) < 0:  # Torch takes no negative strides.
            array = array.copy()
        if array.flags.writeable:
            tensor = torch.from_numpy(np.asarray(array))
        else:
            with warnings.catch_warnings(action="ignore"):  # Nothing writes to it.
                tensor = torch.from_numpy(np.asarray(array))
        return tensor if device is _CPU else tensor.to(device)

    def array(self, tensor: Tensor) -> Array:
        array: Array = tensor.numpy(force=True)
        return array

    def arrays(self, tensors: Sequence[Tensor]) -> list[Array]:
        if tensors[0].is_cpu:
            return super().arrays(tensors)
        return fetched_together(tensors)

    def stage(self, columns: Mapping[str, Array], device: Any) -> dict[str, Tensor]:
        """On a GPU the copy runs from pinned memory on a stream of its own, beside the training."""
        if device.type != "cuda":
            return super().stage(columns, device)
        if device not in self._upload_streams:
            self._upload_streams[device] = torch.cuda.Stream(device)
        stream = self._upload_streams[device]
        with torch.cuda.stream(stream):
            staged = {
                name: self.tensor(column, _CPU).pin_memory().to(device, non_blocking=True)
                for name, column in columns.items()
            }
        for tensor in staged.values():
            tensor.record_stream(torch.cuda.current_stream(device))
        return _Uploading(staged, stream.record_event(), device)

    def move(self, tensor: Tensor, device: Any) -> Tensor:
        return tensor.to(device)

    def on(self, device: Any) -> AbstractContextManager[object]:
        return _on_gpu(device) if device.type == "cuda" else nullcontext()

    def gradients(
        self, fn: Callable[[Sequence[Tensor]], tuple[Tensor, Any]], parameters: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Any]:
        leaves = [parameter.detach().requires_grad_() for parameter in parameters]
        with torch.enable_grad():
            value, aux = fn(leaves)
        if not value.requires_grad:
            return [torch.zeros_like(parameter) for parameter in parameters], aux
        found = torch.autograd.grad(value, leaves, allow_unused=True)
        pairs = zip(found, parameters, strict=True)
        return [torch.zeros_like(p) if g is None else g for g, p in pairs], aux

    def compile(self, fn: Callable[..., Any], *, small: bool) -> Callable[..., Any]:
        if not small:
            keep_freed_memory()
        rerun = _rerun() if small else None
        compiled: Callable[..., Any] = rerun(fn) if rerun else fn
        return compiled

    def compile_loop(self, fn: Callable[..., Any]) -> Callable[..., Any] | None:
        return rerun(fn).loop if (rerun := _rerun()) else None

    def use_bfloat16(self, device: Any) -> bool:
        if found := has_bfloat16(device):
            self.ops = Bfloat16Ops()
        return found

    def set_threads(self, count: int) -> None:
        torch.set_num_threads(count)

    def wrap_model(self, build: Callable[[], Any], seed: int, obs: Any) -> CustomModel:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return TorchModel(build())


class _Uploading(dict[str, Tensor]):
    """Columns on their way to a GPU. Work that reads them waits for this upload alone."""

    def __init__(self, columns: dict[str, Tensor], done: Any, device: torch.device) -> None:
        super().__init__(columns)
        self._done, self._device = done, device

    def _wait(self) -> None:
        torch.cuda.current_stream(self._device).wait_event(self._done)

    def __getitem__(self, name: str) -> Tensor:
        self._wait()
        return super().__getitem__(name)

    def __iter__(self) -> Any:
        self._wait()
        return super().__iter__()

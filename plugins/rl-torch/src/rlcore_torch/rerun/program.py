"""A recording as a flat list of calls on fixed memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rlcore.api import Tensor, map_tensors
from rlcore_torch.rerun.calls import run_and_keep
from rlcore_torch.rerun.planning import needed, share_memory
from rlcore_torch.rerun.recording import Kernel, block_of, memory_of, tensors_in


def _same(a: Tensor, b: Tensor) -> bool:
    return bool(a.dtype is b.dtype and a.is_set_to(b))


class Program:
    """Takes over a recording's tensors: `inputs`, those of `result`, and all between."""

    def __init__(self, kernels: Sequence[Kernel], inputs: list[Tensor], result: Any) -> None:
        kernels = needed(kernels, tensors_in(result))
        place = share_memory(kernels, inputs, tensors_in(result))
        placed = [Kernel(*map_tensors(place, tuple(kernel), torch.Tensor)) for kernel in kernels]
        useful = [k for k in placed if k.name != "clone" or not _same(k.args[0], k.results[0])]
        with np.errstate(all="ignore"):
            self._calls = [run_and_keep(kernel) for kernel in useful]
        self._inputs, self._result = inputs, map_tensors(place, result, torch.Tensor)
        self._outputs = tensors_in(self._result)
        read = memory_of([x for kernel in kernels for x in kernel.given] + tensors_in(result))
        self._read = [i for i, x in enumerate(inputs) if block_of(x) in read]
        self._held: dict[int, Tensor] = {}
        """By input, the returned tensor whose values are still in that input's memory."""
        self._overwrites = {
            i: j for i, x in enumerate(inputs) for j, y in enumerate(self._outputs) if _same(x, y)
        }

    def __call__(self, given: Sequence[Tensor]) -> Any:
        held, self._held = self._held, {}
        new = [i for i in self._read if held.get(i) is not given[i]]
        with torch.inference_mode(), np.errstate(all="ignore"):
            if new:
                torch._foreach_copy_([self._inputs[i] for i in new], [given[i] for i in new])
            for call in self._calls:
                call()
        made = [x.clone() for x in self._outputs]
        self._held = {i: made[j] for i, j in self._overwrites.items()}
        remaining = iter(made)
        return map_tensors(lambda _: next(remaining), self._result, torch.Tensor)

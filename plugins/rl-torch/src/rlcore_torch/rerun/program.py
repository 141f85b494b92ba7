"""A recording as a flat list of calls on fixed memory."""

from collections.abc import Mapping, Sequence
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
        self._inputs, self.result = inputs, map_tensors(place, result, torch.Tensor)
        self._outputs = tensors_in(self.result)
        read = memory_of([x for kernel in kernels for x in kernel.given] + tensors_in(result))
        self._read = [i for i, x in enumerate(inputs) if block_of(x) in read]
        written = memory_of([x for kernel in useful for x in kernel.results])
        self._written = {i for i, x in enumerate(inputs) if block_of(x) in written}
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
        return self._returned()

    def repeat(
        self, given: Sequence[Tensor], rows: Sequence[Tensor], feeds: Mapping[int, int]
    ) -> tuple[Any, list[Tensor]]:
        """Run once for each row of `rows`, which take the place of the last inputs.

        By input, `feeds` has the output that it takes from one run to the next. Return the last
        result, and every run's other outputs, stacked.
        """
        first = len(given) - len(rows)
        held, self._held = self._held, {}
        new = [i for i in self._read if i < first and held.get(i) is not given[i]]
        # An input's memory is lent out once it has been read, so it may need filling every time.
        spoilt = [i for i in self._read if i < first and i in self._written and i not in feeds]
        fed = [i for i in self._read if i in feeds and self._overwrites.get(i) != feeds[i]]
        others = [x for j, x in enumerate(self._outputs) if j not in feeds.values()]
        stacks = [x.new_empty((len(rows[0]), *x.shape)) for x in others]
        copies = [
            (self._inputs[i].numpy(), rows[i - first].numpy()) for i in self._read if i >= first
        ]
        keeps = [(stack.numpy(), x.numpy()) for stack, x in zip(stacks, others, strict=True)]
        with torch.inference_mode(), np.errstate(all="ignore"):
            places, values = [self._inputs[i] for i in new], [given[i] for i in new]
            for turn in range(len(rows[0])):
                if turn:
                    places = [self._inputs[i] for i in (*spoilt, *fed)]
                    values = [given[i] for i in spoilt]
                    values += [self._outputs[feeds[i]].clone() for i in fed]
                if places:
                    torch._foreach_copy_(places, values)
                for place, column in copies:
                    place[...] = column[turn]
                for call in self._calls:
                    call()
                for stack, output in keeps:
                    stack[turn] = output
        return self._returned(), stacks

    def _returned(self) -> Any:
        made = [x.clone() for x in self._outputs]
        self._held = {i: made[j] for i, j in self._overwrites.items()}
        remaining = iter(made)
        return map_tensors(lambda _: next(remaining), self.result, torch.Tensor)

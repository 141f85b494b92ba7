"""Choose which recorded kernels to run again, and in which memory."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rlcore.api import Tensor
from rlcore_torch.rerun.recording import Kernel, block_of, memory_of


def needed(kernels: Sequence[Kernel], outputs: Sequence[Tensor]) -> list[Kernel]:
    """Without those that no output depends on, and those whose result is there for good."""
    changed = memory_of([x for kernel in kernels if kernel.in_place for x in kernel.results])
    wanted, kept = memory_of(outputs), []
    for kernel in reversed(kernels):
        written = memory_of(kernel.results)
        constant = not kernel.given or kernel.name.startswith("new_") or "_like" in kernel.name
        if written & wanted and (written & changed or not constant):
            wanted |= memory_of(kernel.given)
            kept.append(kernel)
    return kept[::-1]


def layout_of(x: Tensor) -> tuple[Any, ...]:
    return x.dtype, x.shape, x.stride(), x.storage_offset()


def _may_overwrite(kernel: Kernel, block: int) -> bool:
    """Whether it reads each element of a block of memory only where it writes that element."""
    layouts = {layout_of(x) for x in kernel.given if block_of(x) == block}
    return torch.Tag.pointwise in kernel.op.tags and layouts == {*map(layout_of, kernel.results)}


def share_memory(
    kernels: Sequence[Kernel], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Callable[[Tensor], Tensor]:
    """Give each result the memory of the last value that was done with, which is in the cache.

    Return the function from a recorded tensor to its place.
    """
    last_use = {block: k for k in kernels for block in memory_of(k.given + k.results)}
    for block in memory_of(outputs):
        last_use.pop(block, None)
    homes = {block_of(x): x.untyped_storage() for x in inputs}
    free: dict[int, list[Any]] = defaultdict(list)

    def release(blocks: Sequence[int]) -> None:
        for block in blocks:
            free[homes[block].nbytes()].append(homes[block])

    for kernel in kernels:
        blocks = dict.fromkeys(map(block_of, kernel.given))
        done = [block for block in blocks if block in homes and last_use.get(block) is kernel]
        overwritten = [block for block in done if _may_overwrite(kernel, block)]
        release(overwritten)
        for result in () if kernel.in_place else kernel.results:
            spare = free[result.untyped_storage().nbytes()]
            homes[block_of(result)] = spare.pop() if spare else result.untyped_storage()
        release([block for block in done if block not in overwritten])

    def place(x: Tensor) -> Tensor:
        if not x.numel() or block_of(x) not in homes:
            return x
        return x.new().set_(homes[block_of(x)], x.storage_offset(), x.shape, x.stride())

    return place

"""Note the kernels that one call of a function runs, those of its backward pass included."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rlcore.api import Tensor, flatten_tensors, map_tensors

MAX_BYTES = 2**26
"""A recording keeps every intermediate value. Beyond this, the arithmetic is the cost anyway."""
_READERS = {"numpy", "tolist", "data_ptr", "__array__", "__dlpack__", "__repr__", "__format__"}
"""They show a tensor's values to Python without running a kernel."""
_UNREPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
}


class Kernel(NamedTuple):
    """One operator's call, on the very tensors that it had."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Tensor]
    """What it made, or for one that works in place, what it changed."""

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    @property
    def in_place(self) -> bool:
        return bool(self.op._schema.is_mutable)

    @property
    def given(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))


def tensors_in(nest: Any) -> list[Tensor]:
    found: list[Tensor] = []
    flatten_tensors(nest, torch.Tensor, found)
    return found


def block_of(x: Tensor) -> int:
    """Names the block of memory that it is a view of."""
    return int(x.untyped_storage().data_ptr())


def memory_of(tensors: Sequence[Tensor]) -> set[int]:
    return set(map(block_of, tensors))


def _is_plain(x: Tensor) -> bool:
    return bool(x.is_cpu and x.layout is torch.strided)


class _Recorder(TorchDispatchMode):
    def __init__(self, arguments: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._own = memory_of(arguments)
        self._outside: dict[int, tuple[Tensor, Tensor]] = {}
        """The bytes of each block that the function did not make or get, now and as they were."""
        self.kernels: list[Kernel] | None = []
        self._bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.kernels is not None:
            with torch._C.DisableTorchFunction():
                self._meet(tensors_in((args, kwargs)))
        result = op(*args, **(kwargs or {}))
        if self.kernels is not None:
            with torch._C.DisableTorchFunction():
                if not self._note(self.kernels, op, args, kwargs or {}, tensors_in(result)):
                    self.kernels = None
        return result

    def _meet(self, given: list[Tensor]) -> None:
        if not all(map(_is_plain, given)):
            self.kernels = None
            return
        for x in given:
            if (block := block_of(x)) not in self._own and block not in self._outside:
                self._bytes += x.untyped_storage().nbytes()
                if self._bytes <= MAX_BYTES:
                    live = torch.empty(0, dtype=torch.uint8, device="cpu").set_(x.untyped_storage())
                    self._outside[block] = live, live.clone()

    def left_outside_alone(self) -> bool:
        """Batch normalisation changes its statistics, and its operator does not say so."""
        return all(torch.equal(*pair) for pair in self._outside.values())

    def _note(self, kernels: list[Kernel], op: Any, args: Any, kwargs: Any, made: Any) -> bool:
        """False if running it again on the same memory would not do."""
        given = tensors_in((args, kwargs))
        if not all(map(_is_plain, made)):
            return False
        by_position = op is torch.ops.aten.index.Tensor and not any(
            x.dtype in (torch.bool, torch.uint8) for x in given[1:]
        )
        if not made or (_UNREPEATABLE.intersection(op.tags) and not by_position):
            return False
        if op._schema.is_mutable:
            if memory_of(made) & self._outside.keys():
                return False
        else:
            if memory_of(made) <= memory_of(given):
                return True  # A view shows the new values by itself.
            self._bytes += sum(x.nbytes for x in made)
            self._own |= memory_of(made) - memory_of(given)
        if torch.Tag.inplace_view not in op.tags:
            # Aliases, which keep their shape if the caller changes its tensors' in place.
            kernels.append(
                Kernel(op, *map_tensors(torch.detach, (args, kwargs, made), torch.Tensor))
            )
        return self._bytes <= MAX_BYTES


class _Watcher(TorchFunctionMode):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(fn, "__name__", None) in _READERS:
            self._recorder.kernels = None
        return fn(*args, **(kwargs or {}))


def record(fn: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, list[Kernel] | None]:
    """Return `fn(*arguments)` and its kernels: None if running them again would not do."""
    recorder = _Recorder(tensors_in(arguments))
    with _Watcher(recorder), recorder:
        result = fn(*arguments)
    return result, recorder.kernels if recorder.left_outside_alone() else None

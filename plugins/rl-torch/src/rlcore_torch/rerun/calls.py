"""The cheapest way to run a recorded kernel again, into the tensors that it made."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from rlcore_torch.rerun.recording import Kernel, tensors_in

Call = Callable[[], Any]

_EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.absolute,
    "reciprocal": np.reciprocal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
}
"""IEEE 754 fixes their results to the bit, and NumPy takes a quarter as long to start one."""
_SMALL = 2**14
"""Elements up to which starting a kernel is a good part of its cost."""


def run_and_keep(kernel: Kernel) -> Call:
    """Run the kernel once, and return the call that did."""
    if any(x.name == "reduction" for x in kernel.op._schema.arguments):
        # Given a tensor to fill, a loss such as mse_loss first grows it to its inputs' size.
        _run_and_copy(kernel)
        return partial(_run_and_copy, kernel)
    for call in _shortcuts(kernel):
        with suppress(TypeError, RuntimeError):
            call()
            return call
    call = _as_operator(kernel)
    call()
    return call


def _shortcuts(kernel: Kernel) -> Iterator[Call]:
    op, args, kwargs, (result, *others) = kernel
    if kernel.name == "numpy_matmul":
        yield partial(np.matmul, *(x.numpy() for x in (*args, result)))
    if op.namespace != "aten" or others:
        return
    ufunc = _EXACT.get(kernel.name.removesuffix("_"))
    floats = all(x.dtype is torch.float32 for x in kernel.given)
    if ufunc and floats and not kwargs and result.numel() <= _SMALL:
        arrays = [x.numpy() if torch.is_tensor(x) else np.array(x, np.float32) for x in args]
        yield partial(ufunc, *arrays, result.numpy())
    # For these, torch's own way to fill a given tensor makes a new one and copies it.
    if kernel.name in ("clone", "_to_copy"):
        yield partial(result.copy_, args[0])
    if kernel.name == "relu":
        yield partial(torch.clamp_min, args[0], 0, out=result)
    # Torch's Python functions take half as long to call as its operator objects.
    owner = torch.Tensor if kernel.in_place and "out" not in kwargs else torch
    if function := getattr(owner, kernel.name, None):
        yield partial(function, *args, **kwargs, **({} if kernel.in_place else {"out": result}))


def _as_operator(kernel: Kernel) -> Call:
    op, args, kwargs, results = kernel
    if kernel.in_place:
        return partial(op, *args, **kwargs)
    signature = [(x.name, str(x.type)) for x in op._schema.arguments]
    for overload in op.overloadpacket.overloads():
        variant = getattr(op.overloadpacket, overload)
        outs = [x.name for x in variant._schema.arguments if x.is_out]
        others = [(x.name, str(x.type)) for x in variant._schema.arguments if not x.is_out]
        if others == signature and len(outs) == len(results):
            return partial(variant, *args, **kwargs, **dict(zip(outs, results, strict=True)))
    return partial(_run_and_copy, kernel)


def _run_and_copy(kernel: Kernel) -> None:
    made = tensors_in(kernel.op(*kernel.args, **kernel.kwargs))
    for result, value in zip(kernel.results, made, strict=True):
        result.copy_(value)

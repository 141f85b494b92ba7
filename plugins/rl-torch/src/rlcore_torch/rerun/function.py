"""A pure function that is recorded once for each shape of its arguments, and then rerun.

A rerun does the same arithmetic on the same values, so it gives the same bits. That is checked
against the function itself, at first and then now and again. What cannot be rerun is simply called.
"""

import logging
import sys
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch

from rlcore.api import Tensor, flatten_tensors, map_tensors
from rlcore_torch.rerun.program import Program
from rlcore_torch.rerun.recording import record, tensors_in

RECORD_AT_CALL = 4
"""Recording costs as much as tens of calls, so it waits for a shape to recur."""
CHECK_EVERY_CALLS = 256
MAX_SHAPES = 8
_LOG = logging.getLogger("rlcore")
_PLAIN = "The training step runs without a recording: %s"


@dataclass
class _Shape:
    calls: int = 0
    program: Program | None = None


def _is_debugged() -> bool:
    monitoring = getattr(sys, "monitoring", None)  # From Python 3.12 on.
    return bool(sys.gettrace() or (monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID)))


def _form(nest: Any, found: list[Tensor]) -> Hashable:
    structure = flatten_tensors(nest, torch.Tensor, found)
    return structure, *[(x.shape, x.dtype, x.is_cpu) for x in found]


def _copy(nest: Any) -> Any:
    return map_tensors(torch.clone, nest, torch.Tensor)


def _agree(a: Any, b: Any) -> bool:
    ours: list[Tensor] = []
    theirs: list[Tensor] = []
    return _form(a, ours) == _form(b, theirs) and all(
        torch.allclose(x, y, rtol=0, atol=0, equal_nan=True)
        for x, y in zip(ours, theirs, strict=True)
    )


def try_out() -> None:
    """Raise whatever a recording and its rerun would raise on this torch."""
    inputs = [torch.ones(2, device="cpu")]
    result, kernels = record(lambda x: x.exp().sum(), inputs)
    Program(kernels or (), inputs, result)([torch.zeros(2, device="cpu")])


class Rerun:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._shapes: dict[Hashable, _Shape] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Rerun, (self._fn,)

    def __call__(self, *arguments: Any) -> Any:
        if _is_debugged():  # Its breakpoints must be reached.
            return self._fn(*arguments)
        given: list[Tensor] = []
        key = _form(arguments, given)
        with self._lock:
            # Put back last, so that the first is the one that has gone unused for longest.
            shape = self._shapes[key] = self._shapes.pop(key, _Shape())
            if len(self._shapes) > MAX_SHAPES:
                del self._shapes[next(iter(self._shapes))]
            shape.calls += 1
            if shape.calls == RECORD_AT_CALL and all(x.is_cpu for x in given):
                return self._record(shape, arguments)
            if shape.program is None:
                return self._fn(*arguments)
            if (shape.calls - RECORD_AT_CALL) % CHECK_EVERY_CALLS != 1:
                return shape.program(given)
            # On copies, because a product's rounding can depend on how its inputs are aligned.
            result = self._fn(*_copy(arguments))
            if not _agree(result, shape.program(given)):
                shape.program = None
                _LOG.log(
                    logging.INFO if shape.calls < CHECK_EVERY_CALLS else logging.WARNING,
                    "A loss depends on more than its arguments, so it is called for every update "
                    "from now on. A number that changes belongs in the algorithm's `coefficients`.",
                )
            return result

    def loop(self, state: dict[str, Tensor], inputs: Any) -> tuple[Any, Any]:
        """The loop of `Backend.compile_loop`. Between two checks, the state stays where it is."""
        columns = map_tensors(torch.from_numpy, inputs)
        rows, changed, parts, done = tensors_in(columns), dict[str, Tensor](), [], 0
        while done < len(rows[0]):
            arguments = state | changed, map_tensors(itemgetter(done), columns)
            given: list[Tensor] = []
            shape = self._shapes.get(_form(arguments, given), _Shape())
            unchecked = -(shape.calls - RECORD_AT_CALL) % CHECK_EVERY_CALLS
            count = min(unchecked, len(rows[0]) - done)
            if shape.program is None or not count or _is_debugged():
                count, (made, outputs) = 1, self(*arguments)
                stacks = [x[None] for x in tensors_in(outputs)]
            else:
                names = list(arguments[0])
                feeds = {names.index(key): j for j, key in enumerate(shape.program.result[0])}
                with self._lock:
                    shape.calls += count
                    ahead = [x[done : done + count] for x in rows]
                    (made, outputs), stacks = shape.program.repeat(given, ahead, feeds)
            changed, done = changed | made, done + count
            parts.append(stacks)
        joined = (torch.cat(each).numpy() for each in zip(*parts, strict=True))
        return changed, map_tensors(lambda _: next(joined), outputs)

    def _record(self, shape: _Shape, arguments: Any) -> Any:
        copies = _copy(arguments)
        try:
            result, kernels = record(self._fn, copies)
            returned = _copy(result)
            if kernels is None:
                _LOG.info(_PLAIN, "it is large, random, keeps state or reads values in Python")
            else:
                shape.program = Program(kernels, tensors_in(copies), result)
            return returned
        except Exception as error:  # One that is the function's own is raised by the call below.
            _LOG.info(_PLAIN, error)
        return self._fn(*arguments)

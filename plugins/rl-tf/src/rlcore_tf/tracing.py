"""Trace a function once for each shape of its arguments, and call the graph cheaply."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from rlcore.api import Tensor, flatten_tensors, map_tensors
from rlcore_tf.loading import tf

XLA_AFTER_CALLS = 256
"""XLA takes seconds and saves a millisecond or two a call, so it waits for a shape to recur.

Calls are counted, not seconds, so that one seed always gives the same rounding.
"""
MAX_TRACES = 64
"""A served policy may be given batches of any size, and each trace holds memory."""
_XLA_MAX_SIZE = 1000
"""Graphs of more operations are unrolled LSTMs, which XLA compiles for long and runs no faster."""


def _refill(nest: Any, leaves: Sequence[Tensor]) -> Any:
    """The nest with other tensors. Unlike `tf.nest`, it keeps the order of a dict's keys."""
    remaining = iter(leaves)
    return map_tensors(lambda _: next(remaining), nest, tf.Tensor)


class _Graph:
    """A function of a flat list of tensors, traced for their shapes."""

    def __init__(self, fn: Callable[..., list[Tensor]], leaves: list[Tensor]) -> None:
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in leaves]
        self._function = tf.function(fn, autograph=False).get_concrete_function(*specs)
        self._dtypes = [x.dtype for x in self._function.outputs]
        self._devices = {x.device for x in leaves}
        self._on_cpu = all(device.endswith("CPU:0") for device in self._devices)

    def with_xla(self, leaves: list[Tensor]) -> "_Graph":
        """The same function compiled by XLA, where that works and pays. Otherwise itself."""
        if len(self._devices) > 1 or len(self._function.graph.get_operations()) > _XLA_MAX_SIZE:
            return self
        jitted = tf.function(lambda *xs: self._function(*xs), autograph=False, jit_compile=True)
        # The order to compile sits on the call, so the graph that runs must hold that call.
        compiled = _Graph(lambda *xs: jitted(*xs), leaves)
        try:
            compiled(leaves)
        except tf.errors.OpError as error:
            logging.getLogger("rlcore").info("Going on without XLA: %s", error.message)
            return self
        return compiled

    def __call__(self, leaves: list[Tensor]) -> Any:
        if not self._on_cpu:
            return self._function(*leaves)
        # The function object would spend up to a millisecond on checks that `Traced` has made.
        return tf.raw_ops.StatefulPartitionedCall(
            args=leaves + self._function.captured_inputs, Tout=self._dtypes, f=self._function
        )


@dataclass
class _Trace:
    graph: _Graph
    result: Any
    """What the function returned while it was traced: the form of every later result."""
    calls: int = 0


class Traced:
    """A pure function of nests of tensors."""

    def __init__(self, fn: Callable[..., Any], *, xla: bool) -> None:
        self._fn, self._xla = fn, xla
        self._traces: dict[Hashable, _Trace] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves: list[Tensor] = []
        structure = flatten_tensors(arguments, tf.Tensor, leaves)
        # `shape` builds an object each time, which takes ten times as long.
        key = structure, *[(x._shape_tuple(), x.dtype.as_datatype_enum) for x in leaves]
        # Put back last, so that the first is the one that has gone unused for longest.
        trace = self._traces.pop(key) if key in self._traces else self._trace(arguments, leaves)
        self._traces[key] = trace
        if len(self._traces) > MAX_TRACES:
            del self._traces[next(iter(self._traces))]
        trace.calls += 1
        if self._xla and trace.calls == XLA_AFTER_CALLS:
            trace.graph = trace.graph.with_xla(leaves)
        return _refill(trace.result, trace.graph(leaves))

    def _trace(self, arguments: Any, leaves: list[Tensor]) -> _Trace:
        # Handed over in a list, so that the graph's closure keeps no batch alive.
        handed = [arguments]

        def flat(*inputs: Tensor) -> list[Tensor]:
            outputs: list[Tensor] = []
            handed[0] = self._fn(*_refill(handed[0], inputs))
            flatten_tensors(handed[0], tf.Tensor, outputs)
            return outputs

        return _Trace(_Graph(flat, leaves), handed[0])

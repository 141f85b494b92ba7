"""`Ops` that compute nothing: each call adds a node to an ONNX graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rlcore.api import Array, Ops, Tensor

_OPSET, _IR_VERSION = 17, 8
"""Old enough for the runtimes of 2022 and later."""
_END = 2**63 - 1


def _operator(kind: str, *, swapped: bool = False) -> Callable[[Symbol, Any], Symbol]:
    def apply(x: Symbol, other: Any) -> Symbol:
        pair = x, x.ops.symbol(other, x.dtype)
        return x.ops.node(kind, *(pair[::-1] if swapped else pair))

    return apply


@dataclass(frozen=True, eq=False)
class Symbol:
    """A value in the graph. The batch axis of its `shape` is None."""

    ops: OnnxOps
    name: str
    dtype: np.dtype[Any]
    shape: tuple[Any, ...]

    __array_ufunc__ = None  # Makes `array * symbol` come here.
    __add__, __radd__ = _operator("Add"), _operator("Add", swapped=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", swapped=True)
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __pow__, __eq__ = _operator("Pow"), _operator("Equal")  # type: ignore[assignment]

    def __neg__(self) -> Symbol:
        return self.ops.node("Neg", self)

    def __bool__(self) -> bool:
        raise TypeError("A tensor has no value while it is exported. Choose with ops.where.")

    def __getitem__(self, index: Any) -> Symbol:
        items = index if isinstance(index, tuple) else (index,)
        x, axis = self, 0
        for item in items:
            if item is ...:
                axis += len(self.shape) + 1 - sum(each is not None for each in items)
            elif item is None:
                x, axis = self.ops.node("Unsqueeze", x, [axis]), axis + 1
            elif isinstance(item, slice):
                if item != slice(None):
                    step = item.step or 1
                    first, last = (0, _END) if step > 0 else (-1, -_END)
                    start = first if item.start is None else item.start
                    stop = last if item.stop is None else item.stop
                    x = self.ops.node("Slice", x, [start], [stop], [axis], [step])
                axis += 1
            else:
                x = self.ops.node("Gather", x, item, axis=axis)
                axis += np.ndim(item)
        return x

    def described(self, name: str | None = None) -> onnx.ValueInfoProto:
        # An input's default has one row, and axes of one name must have one size.
        batch = "batch_or_1" if self.name in self.ops._constants else "batch"
        shape = [batch if size is None else size for size in self.shape]
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(name or self.name, kind, shape)


def _unary(kind: str) -> Any:
    return lambda ops, x: ops.node(kind, x)


class OnnxOps(Ops):
    """One graph under construction."""

    def __init__(self) -> None:
        self._inputs: list[Symbol] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._nodes: list[onnx.NodeProto] = []

    def input(self, name: str, dtype: Any, shape: Sequence[int], default: Any = None) -> Symbol:
        """A new input of the graph: a batch of values of this shape. A `default` is one row's."""
        if default is not None:
            self.symbol(np.full((1, *shape), default), dtype, name)
        self._inputs.append(Symbol(self, name, np.dtype(dtype), (None, *map(int, shape))))
        return self._inputs[-1]

    def symbol(self, value: Any, dtype: Any = None, name: str | None = None) -> Symbol:
        """`value`, stored in the graph if it is not there yet."""
        if isinstance(value, Symbol):
            return value
        array, name = np.asarray(value, dtype), name or f"constant_{len(self._constants)}"
        self._constants[name] = numpy_helper.from_array(array, name)
        return Symbol(self, name, array.dtype, array.shape)

    def node(self, kind: str, *values: Any, **attributes: Any) -> Symbol:
        """Apply an ONNX operator. ONNX's own rules give the result's type and shape."""
        inputs, name = [self.symbol(value) for value in values], f"{kind}_{len(self._nodes)}"
        node = helper.make_node(kind, [x.name for x in inputs], [name], name, **attributes)
        self._nodes.append(node)
        whole = [x.name for x in inputs if x.dtype == np.int64 and x.name in self._constants]
        found = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(kind, _OPSET),
            node,
            {x.name: x.described().type for x in inputs},
            {key: self._constants[key] for key in whole},
        )[name].tensor_type
        shape = tuple(x.dim_value if x.HasField("dim_value") else None for x in found.shape.dim)
        return Symbol(self, name, helper.tensor_dtype_to_np_dtype(found.elem_type), shape)

    def model(self, name: str, outputs: Mapping[str, Symbol]) -> onnx.ModelProto:
        """The finished graph, without the nodes and weights that no output depends on."""
        ends = [helper.make_node("Identity", [x.name], [key], key) for key, x in outputs.items()]
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes + ends):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            name,
            [x.described() for x in self._inputs],
            [x.described(key) for key, x in outputs.items()],
            [constant for key, constant in self._constants.items() if key in needed],
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def cast(self, x: Symbol, dtype: Any) -> Symbol:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return x if x.dtype == dtype else self.node("Cast", x, to=kind)

    exp, log, sqrt, abs = _unary("Exp"), _unary("Log"), _unary("Sqrt"), _unary("Abs")
    tanh, sigmoid, relu = _unary("Tanh"), _unary("Sigmoid"), _unary("Relu")
    softplus, log_softmax = _unary("Softplus"), _unary("LogSoftmax")

    def where(self, condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
        return self.node("Where", condition, self.symbol(a, np.float32), self.symbol(b, np.float32))

    def minimum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return self.node("Min", a, self.symbol(b, a.dtype))

    def maximum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return self.node("Max", a, self.symbol(b, a.dtype))

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return self.node("ReduceSum", x, *([] if axis is None else [[axis]]), keepdims=0)

    def argmax(self, x: Tensor) -> Tensor:
        return self.node("ArgMax", x, axis=-1, keepdims=0)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        index = self.cast(index, np.int64)[..., None]
        return self.node("GatherElements", x, index, axis=-1)[..., 0]

    def reshape(self, x: Tensor, shape: Sequence[Any]) -> Tensor:
        # ONNX takes one -1, and the batch axis needs it.
        if None in shape:
            row = math.prod(size for size in x.shape if size is not None)
            rest = row // math.prod(size for size in shape if size not in (None, -1))
            shape = [-1 if size is None else rest if size == -1 else size for size in shape]
        if 0 in shape:  # Nothing tells the size of -1 in an empty tensor.
            sizes = self.concat([self.node("Shape", x, end=1), np.array(shape[1:], np.int64)])
            return replace(self.node("Reshape", x, sizes, allowzero=1), shape=(None, *shape[1:]))
        return self.node("Reshape", x, np.array(shape, np.int64))

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.node("Transpose", x, perm=list(axes))

    def concat(self, xs: Sequence[Tensor], axis: int = -1) -> Tensor:
        return self.node("Concat", *xs, axis=axis)

    def stack(self, xs: Sequence[Tensor]) -> Tensor:
        return self.concat([x[None] for x in xs], 0)

    def unstack(self, x: Tensor) -> Sequence[Tensor]:
        return [x[i] for i in range(x.shape[0])]

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return [x[..., end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]

    def to_float(self, x: Tensor) -> Tensor:
        return self.cast(x, np.float32)

    def constant(self, value: Array, like: Tensor) -> Tensor:
        return self.symbol(value)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x

    def discounted_sum(self, x: Tensor, discount: Tensor) -> Tensor:
        raise NotImplementedError("An exported policy takes one step, so it has no sum over time.")

    def conv2d(
        self, x: Tensor, w: Tensor, b: Tensor, stride: int, padding: tuple[int, int, int, int]
    ) -> Tensor:
        top, bottom, left, right = padding
        x, w = (self.transpose(each, (0, 3, 1, 2)) for each in (x, w))
        y = self.node("Conv", x, w, b, strides=[stride] * 2, pads=[top, left, bottom, right])
        return self.transpose(y, (0, 2, 3, 1))

    def dense(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return self.node("Gemm", x, w, b)

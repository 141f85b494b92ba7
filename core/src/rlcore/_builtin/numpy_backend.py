"""The NumPy backend: the plain ops, differentiated by autograd.

The gradient rules are given here because autograd's own turn float32 into float64 in several
functions, overflow in `tanh`, and are missing for a gather.
"""

from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.core import make_vjp
from autograd.extend import defvjp, primitive
from autograd.numpy.numpy_vjps import unbroadcast_f
from autograd.tracer import getval

from rlcore.api import Array, Backend, NumpyOps, Ops, Tensor, numpy_ops


def _differentiable(forward: Callable[..., Any], *rules: Any) -> Any:
    """Each rule is `(result, *arguments) -> (upstream gradient -> one argument's gradient)`."""
    function = primitive(forward)
    defvjp(function, *rules)
    return staticmethod(function)


def _scatter(gradient: Array, x: Array, index: Array) -> Array:
    spread = np.zeros(x.shape, np.float32)
    picks = index.ravel().astype(np.intp)
    spread.reshape(-1, x.shape[-1])[np.arange(index.size), picks] = gradient.ravel()
    return spread


def _tanh_rule(y: Array, x: Array) -> Callable[[Array], Array]:
    def backward(gradient: Array) -> Array:
        slope = np.asarray(y * y)
        np.subtract(1.0, slope, out=slope)
        slope *= gradient
        return slope

    return backward


def _sum_rule(y: Array, x: Array, axis: int | None = None) -> Callable[[Array], Array]:
    return lambda g: np.broadcast_to(g if axis is None else np.expand_dims(g, axis), x.shape)


def _image_rule(y: Array, x: Array, w: Array, b: Array, stride: int, padding: Any) -> Any:
    (top, bottom, left, right), (count, height, width, channels) = padding, x.shape

    def backward(gradient: Array) -> Array:
        spread = np.zeros((count, top + height + bottom, left + width + right, channels), "f")
        for i, j in np.ndindex(w.shape[1:3]):
            reached = spread[:, i::stride, j::stride][:, : y.shape[1], : y.shape[2]]
            reached += np.tensordot(gradient, w[:, i, j], 1)
        return spread[:, top : top + height, left : left + width]

    return backward


def _kernel_rule(y: Array, x: Array, w: Array, b: Array, stride: int, padding: Any) -> Any:
    read = numpy_ops.patches(x, w.shape[1:3], stride, padding)
    return lambda gradient: np.tensordot(gradient, read, ((0, 1, 2), (0, 1, 2)))


class AutogradOps(NumpyOps):
    exp = staticmethod(anp.exp)
    log = staticmethod(anp.log)
    sqrt = staticmethod(anp.sqrt)
    abs = _differentiable(np.abs, lambda y, x: lambda g: g * np.sign(x))
    tanh = _differentiable(np.tanh, _tanh_rule)
    sigmoid = _differentiable(numpy_ops.sigmoid, lambda y, x: lambda g: g * y * (1.0 - y))
    softplus = _differentiable(numpy_ops.softplus, lambda y, x: lambda g: g * numpy_ops.sigmoid(x))
    relu = _differentiable(numpy_ops.relu, lambda y, x: lambda g: g * (x > 0))
    where = _differentiable(
        numpy_ops.where,
        None,
        lambda y, chosen, a, b: unbroadcast_f(a, lambda g: g * chosen),
        lambda y, chosen, a, b: unbroadcast_f(b, lambda g: g * ~chosen),
    )
    minimum = Ops.minimum
    maximum = Ops.maximum
    sum = _differentiable(numpy_ops.sum, _sum_rule)
    log_softmax = _differentiable(
        numpy_ops.log_softmax,
        lambda y, x: lambda g: g - np.exp(y) * numpy_ops.sum(g, -1)[..., None],
    )
    gather = _differentiable(numpy_ops.gather, lambda y, x, i: lambda g: _scatter(g, x, i), None)
    reshape = _differentiable(numpy_ops.reshape, lambda y, x, shape: lambda g: g.reshape(x.shape))
    transpose = staticmethod(anp.transpose)
    conv2d = _differentiable(
        numpy_ops.conv2d, _image_rule, _kernel_rule, lambda *_: lambda g: g.sum((0, 1, 2))
    )
    dense = _differentiable(
        numpy_ops.dense,
        lambda y, x, w, b: lambda g: g.dot(w.T),
        lambda y, x, w, b: lambda g: x.T.dot(g),
        lambda y, x, w, b: lambda g: np.ones(len(g), np.float32).dot(g),
    )

    def argmax(self, x: Tensor) -> Tensor:
        return numpy_ops.argmax(getval(x))

    def concat(self, xs: Sequence[Tensor], axis: int = -1) -> Tensor:
        return anp.concatenate(xs, axis)

    def stack(self, xs: Sequence[Tensor]) -> Tensor:
        if all(x is getval(x) for x in xs):
            return numpy_ops.stack(xs)
        return anp.concatenate([x[None] for x in xs])

    def stop_gradient(self, x: Tensor) -> Tensor:
        return getval(x)

    def discounted_sum(self, x: Tensor, discount: Tensor) -> Tensor:
        return numpy_ops.discounted_sum(getval(x), getval(discount))


class NumpyBackend(Backend):
    name = "numpy"
    ops = AutogradOps()
    compiles_exactly = True

    def devices(self, num_gpus: int, fake: bool) -> Sequence[Any]:
        return ["cpu"] * (max(num_gpus, 1) if fake or not num_gpus else 0)

    def tensor(self, array: Array, device: Any) -> Tensor:
        return array

    def array(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def gradients(
        self, fn: Callable[[Sequence[Tensor]], tuple[Tensor, Any]], parameters: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Any]:
        kept = []

        def scalar(traced: Sequence[Tensor]) -> Tensor:
            value, aux = fn([traced[i] for i in range(len(parameters))])
            kept.append(aux)
            return value

        backward, _ = make_vjp(scalar, tuple(parameters))
        return backward(np.float32(1)), kept[0]

    def compile(self, fn: Callable[..., Any], *, small: bool) -> Callable[..., Any]:
        # The core checks the outcome and names the term, which says more than NumPy's warning.
        return np.errstate(all="ignore")(fn)

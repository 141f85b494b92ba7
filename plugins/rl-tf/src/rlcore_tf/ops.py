"""`Ops` on TensorFlow tensors."""

from collections.abc import Sequence

from rlcore.api import Array, Ops, Tensor
from rlcore_tf.loading import tf


class TfOps(Ops):
    exp = staticmethod(tf.exp)
    log = staticmethod(tf.math.log)
    sqrt = staticmethod(tf.sqrt)
    abs = staticmethod(tf.abs)
    tanh = staticmethod(tf.tanh)
    sigmoid = staticmethod(tf.sigmoid)
    softplus = staticmethod(tf.math.softplus)
    relu = staticmethod(tf.nn.relu)
    stop_gradient = staticmethod(tf.stop_gradient)

    def where(self, condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
        return tf.where(condition, *(x if tf.is_tensor(x) else float(x) for x in (a, b)))

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return tf.reduce_sum(x, axis)

    def argmax(self, x: Tensor) -> Tensor:
        return tf.argmax(x, -1)

    def log_softmax(self, x: Tensor) -> Tensor:
        return tf.nn.log_softmax(x)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        # A selection fuses with its neighbours, and its gradient needs no scatter.
        chosen = tf.cast(index, tf.int32)[..., None] == tf.range(x.shape[-1])
        return tf.reduce_sum(tf.where(chosen, x, tf.zeros((), x.dtype)), -1)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return tf.reshape(x, shape)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return tf.transpose(x, axes)

    def concat(self, xs: Sequence[Tensor], axis: int = -1) -> Tensor:
        return tf.concat(list(xs), axis)

    def stack(self, xs: Sequence[Tensor]) -> Tensor:
        return tf.stack(list(xs))

    def unstack(self, x: Tensor) -> Sequence[Tensor]:
        rows: list[Tensor] = tf.unstack(x)
        return rows

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        pieces: list[Tensor] = tf.split(x, list(sizes), -1) if sizes else []
        return pieces

    def to_float(self, x: Tensor) -> Tensor:
        return tf.cast(x, tf.float32)

    def constant(self, value: Array, like: Tensor) -> Tensor:
        return tf.constant(value)

    def discounted_sum(self, x: Tensor, discount: Tensor) -> Tensor:
        x, discount = tf.stop_gradient(x), tf.stop_gradient(discount)
        # Each round doubles the steps that a row has summed, so there are log2(T) and no loop.
        span = 1
        while span < x.shape[0]:
            x = x + discount * _ahead(x, span)
            discount = discount * _ahead(discount, span)
            span *= 2
        return x

    def conv2d(
        self, x: Tensor, w: Tensor, b: Tensor, stride: int, padding: tuple[int, int, int, int]
    ) -> Tensor:
        if any(padding):
            x = tf.pad(x, [(0, 0), padding[:2], padding[2:], (0, 0)])
        return tf.nn.bias_add(tf.nn.conv2d(x, tf.transpose(w, (1, 2, 3, 0)), stride, "VALID"), b)

    def dense(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return tf.nn.bias_add(tf.matmul(x, w), b)


def _ahead(x: Tensor, rows: int) -> Tensor:
    """Row t holds x[t + rows], or zeros past the end."""
    return tf.pad(x[rows:], [(0, rows)] + [(0, 0)] * (len(x.shape) - 1))

"""The table of tensor functions that networks, distributions and losses are written against."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from rlcore._base.types import Array, Tensor


class Ops(ABC):
    """Floats are float32 and stay so. A Python number may stand wherever `float` is allowed."""

    @abstractmethod
    def exp(self, x: Tensor, /) -> Tensor: ...
    @abstractmethod
    def log(self, x: Tensor, /) -> Tensor: ...
    @abstractmethod
    def sqrt(self, x: Tensor, /) -> Tensor: ...
    @abstractmethod
    def abs(self, x: Tensor, /) -> Tensor: ...
    @abstractmethod
    def tanh(self, x: Tensor, /) -> Tensor: ...
    @abstractmethod
    def sigmoid(self, x: Tensor, /) -> Tensor: ...
    @abstractmethod
    def softplus(self, x: Tensor, /) -> Tensor: ...
    @abstractmethod
    def relu(self, x: Tensor, /) -> Tensor:
        """Its gradient at 0 is 0."""

    @abstractmethod
    def where(self, condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor: ...

    def minimum(self, a: Tensor, b: Tensor | float) -> Tensor:
        """At a tie the gradient goes to `a`."""
        return self.where(a > b, b, a)

    def maximum(self, a: Tensor, b: Tensor | float) -> Tensor:
        """At a tie the gradient goes to `a`."""
        return self.where(a < b, b, a)

    def clip(self, x: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
        return self.minimum(self.maximum(x, low), high)

    @abstractmethod
    def sum(self, x: Tensor, axis: int | None = None) -> Tensor: ...
    @abstractmethod
    def argmax(self, x: Tensor) -> Tensor:
        """Over the last axis; the first of equals."""

    @abstractmethod
    def log_softmax(self, x: Tensor) -> Tensor:
        """Over the last axis."""

    @abstractmethod
    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        """Pick from `x` [..., n] by `index` [...], which holds whole numbers of any dtype."""

    @abstractmethod
    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor: ...
    @abstractmethod
    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor: ...
    @abstractmethod
    def concat(self, xs: Sequence[Tensor], axis: int = -1) -> Tensor: ...
    @abstractmethod
    def stack(self, xs: Sequence[Tensor]) -> Tensor:
        """Along a new first axis."""

    @abstractmethod
    def unstack(self, x: Tensor) -> Sequence[Tensor]:
        """Along the first axis."""

    @abstractmethod
    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        """Along the last axis."""

    @abstractmethod
    def to_float(self, x: Tensor) -> Tensor: ...
    @abstractmethod
    def constant(self, value: Array, like: Tensor) -> Tensor:
        """A NumPy array as a tensor on the device of `like`."""

    @abstractmethod
    def stop_gradient(self, x: Tensor) -> Tensor: ...
    @abstractmethod
    def discounted_sum(self, x: Tensor, discount: Tensor) -> Tensor:
        """y[t] = x[t] + discount[t] * y[t + 1] over [T, ...], with y[T] = 0. It has no gradient."""

    @abstractmethod
    def conv2d(
        self, x: Tensor, w: Tensor, b: Tensor, stride: int, padding: tuple[int, int, int, int]
    ) -> Tensor:
        """Convolve `x` [N, H, W, in] with `w` [out, h, w, in], giving [N, H', W', out].

        `padding` counts the zeros added at the top, bottom, left and right.
        """

    # What follows is built from the above. A backend overrides what it can do faster.

    def dense(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        """x [N, in] @ w [in, out] + b."""
        return x @ w + b

    def layer_norm(self, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        """Give each row of x [N, F] mean 0 and variance 1, then `gain` and `bias` [F]."""
        share = 1 / x.shape[-1]
        centred = x - (self.sum(x, -1) * share)[:, None]
        deviation = self.sqrt(self.sum(centred * centred, -1) * share + 1e-5)
        return centred / deviation[:, None] * gain + bias

    def sum_of_products(self, a: Tensor, b: Tensor) -> Tensor:
        """The sum of all of `a * b`."""
        return self.sum(a * b)

    def scale_images(self, x: Tensor, scale: float, *, transposed_next: bool) -> Tensor:
        """`x` [N, ...] of any dtype as floats, times `scale`.

        `transposed_next` is a hint for the memory's layout: axis 1 will next be moved last.
        """
        return self.to_float(x) if scale == 1 else self.to_float(x) * scale

    def scan(
        self,
        step: Callable[[list[Tensor], Sequence[Tensor]], tuple[list[Tensor], Tensor]],
        state: list[Tensor],
        xs: Sequence[Tensor],
    ) -> tuple[list[Tensor], Tensor]:
        """Run `step(state, row) -> (state, output)` along the first axis of all `xs`.

        Return the last state, and the outputs stacked.
        """
        outputs = []
        for row in zip(*map(self.unstack, xs), strict=True):
            state, output = step(state, row)
            outputs.append(output)
        return state, self.stack(outputs)

    def adam(
        self, weights: Tensor, gradient: Tensor, m: Tensor, v: Tensor, rate: Tensor, epsilon: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return new flat weights and moments. `rate` and `epsilon` carry the bias correction."""
        m = 0.9 * m + 0.1 * gradient
        v = 0.999 * v + 0.001 * (gradient * gradient)
        return weights - rate * (m / (self.sqrt(v) + epsilon)), m, v

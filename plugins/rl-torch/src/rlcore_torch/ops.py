"""`Ops` on torch tensors."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from rlcore.api import Array, Ops, Tensor
from rlcore_torch import kernels, products

_LARGE = 2**12
"""Elements from which a faster CPU kernel pays for the extra calls that it takes."""
_NARROW = 16
"""A shorter last axis makes the CPU's kernels many times slower, so it is moved to the front."""


def _channels_last(x: Tensor) -> Tensor:
    """The CPU's own copy loops over the channels innermost, and takes twice as long for a few."""
    is_done = x.is_contiguous(memory_format=torch.channels_last)
    if x.is_cpu and x.shape[1] < _NARROW and not is_done:
        return torch.stack(x.unbind(1), -1).permute(0, 3, 1, 2)
    return x.contiguous(memory_format=torch.channels_last)


class TorchOps(Ops):
    exp = staticmethod(torch.exp)
    log = staticmethod(torch.log)
    sqrt = staticmethod(torch.sqrt)
    abs = staticmethod(torch.abs)
    sigmoid = staticmethod(torch.sigmoid)
    softplus = staticmethod(functional.softplus)
    relu = staticmethod(torch.relu)

    def tanh(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.numel() >= _LARGE:
            return kernels.SigmoidTanh.apply(x)  # type: ignore[no-untyped-call]
        return torch.tanh(x)

    def where(self, condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
        return torch.where(condition, a, b)

    def minimum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return a.clamp(max=b) if torch.is_tensor(a) else super().minimum(a, b)

    def maximum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return a.clamp(min=b) if torch.is_tensor(a) else super().maximum(a, b)

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return x.sum(axis)

    def argmax(self, x: Tensor) -> Tensor:
        return x.argmax(-1)

    def log_softmax(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.shape[-1] < _NARROW and x.numel() >= 256:
            return torch.log_softmax(x.movedim(-1, 0), 0).movedim(0, -1)
        return torch.log_softmax(x, -1)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        return x.gather(-1, index.long().unsqueeze(-1)).squeeze(-1)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.reshape(shape)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(axes)

    def concat(self, xs: Sequence[Tensor], axis: int = -1) -> Tensor:
        return torch.cat(list(xs), axis)

    def stack(self, xs: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(xs))

    def unstack(self, x: Tensor) -> Sequence[Tensor]:
        return torch.unbind(x)

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return torch.split_with_sizes(x, sizes, -1)

    def to_float(self, x: Tensor) -> Tensor:
        return x.float()

    def constant(self, value: Array, like: Tensor) -> Tensor:
        return torch.tensor(value, device=like.device)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach()

    def discounted_sum(self, x: Tensor, discount: Tensor) -> Tensor:
        x, discount = x.detach(), discount.detach()
        return (kernels.discounted_sum if x.is_cpu else kernels.doubling_sum)(x, discount)

    def conv2d(
        self, x: Tensor, w: Tensor, b: Tensor, stride: int, padding: tuple[int, int, int, int]
    ) -> Tensor:
        x = x.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)
        if any(padding):
            x = functional.pad(x, (*padding[2:], *padding[:2]))
        return functional.conv2d(x, w.permute(0, 3, 1, 2), b, stride).permute(0, 2, 3, 1)

    def dense(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        if x.is_cpu and 1 < w.shape[1] < _NARROW and x.numel() >= _LARGE:
            return torch.addmm(b[:, None], w.T.contiguous(), x.T).T.contiguous()
        if x.is_cpu and products.is_wide(x, w) and products.prefers_numpy():
            return products.NumpyProduct.apply(x, w) + b  # type: ignore[no-untyped-call]
        return torch.addmm(b, x, w)

    def layer_norm(self, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, gain.shape, gain, bias)

    def sum_of_products(self, a: Tensor, b: Tensor) -> Tensor:
        if a.shape != b.shape or a.dtype != b.dtype:
            return super().sum_of_products(a, b)
        return torch.dot(a.reshape(-1), b.reshape(-1))

    def scale_images(self, x: Tensor, scale: float, *, transposed_next: bool) -> Tensor:
        if x.is_floating_point():
            return super().scale_images(x, scale, transposed_next=transposed_next)
        if transposed_next:  # While they are bytes, there is a quarter as much to move.
            x = _channels_last(x)
        return x.float().mul_(scale)

    def adam(
        self, weights: Tensor, gradient: Tensor, m: Tensor, v: Tensor, rate: Tensor, epsilon: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        # The fused kernel takes one rate, and a head's `lr_factor` makes one for each weight.
        suits = weights.is_cpu and weights.numel() >= 4 * _LARGE and not rate.ndim
        if suits and kernels.has_fused_adam():
            weights, m, v = weights.clone(), m.clone(), v.clone()
            kernels.adam_in_place(weights, gradient, m, v, rate, epsilon)
            return weights, m, v
        m = torch.lerp(m, gradient, 0.1)
        v = (v * 0.999).addcmul_(gradient, gradient, value=0.001)
        step = v.sqrt().add_(epsilon)
        torch.div(m, step, out=step)
        return torch.addcmul(weights, step, rate, value=-1, out=step), m, v


class Bfloat16Ops(TorchOps):
    """Thin layers stay in float32. Among them are most heads, whose rounding would matter most."""

    def dense(self, x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        if not products.is_wide(x, w):
            return super().dense(x, w, b)
        return torch.mm(x.bfloat16(), w.bfloat16()).float() + b

    def conv2d(
        self, x: Tensor, w: Tensor, b: Tensor, stride: int, padding: tuple[int, int, int, int]
    ) -> Tensor:
        return super().conv2d(x.bfloat16(), w.bfloat16(), b.bfloat16(), stride, padding).float()

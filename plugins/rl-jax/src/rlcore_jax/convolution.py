"""Convolutions: on a CPU, as dense layers on the patches of a few images at a time.

XLA's own there lays out the whole batch's patches at once, far outside the cache. On a batch of
Atari frames that takes three times as long.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from rlcore.api import Tensor

Dense = Callable[[Tensor, Tensor, Tensor], Tensor]
Padding = tuple[int, ...]

_IN_CACHE = 2**19
"""Elements of patches that are laid out at a time."""


def _folded(x: Tensor, down: int, across: int) -> Tensor:
    """[N, H, W, C] with each block of pixels as one pixel, so that fewer slices make a patch."""
    count, height, width, _ = x.shape
    x = x.reshape(count, height // down, down, width // across, -1).transpose(0, 1, 3, 2, 4)
    return x.reshape(*x.shape[:3], -1)


def _group_size(count: int, most: int) -> int:
    """From half of `most` up, the size whose groups need the fewest blank images to fill them."""
    most = max(min(most, count), 1)
    return min(range(most, most // 2, -1), key=lambda size: -count % size)


def by_patches(
    x: Tensor, w: Tensor, b: Tensor, stride: int, padding: Padding, dense: Dense
) -> Tensor:
    x = jnp.pad(x, [(0, 0), padding[:2], padding[2:], (0, 0)])
    count, kernel = len(x), w.shape[1:3]
    sides = [(side - k) // stride + 1 for side, k in zip(x.shape[1:3], kernel, strict=True)]
    blocks, slices = [], []
    for side, k in zip(sides, kernel, strict=True):
        step = stride if side > 1 else k
        blocks.append(block := math.gcd(step, k))
        step //= block
        slices.append([slice(i, i + (side - 1) * step + 1, step) for i in range(k // block)])
    matrix = _folded(w, *blocks).reshape(len(w), -1).T

    @jax.checkpoint  # The gradient lays the patches out again, which is faster than keeping them.
    def on_group(images: Tensor) -> Tensor:
        images = _folded(images, *blocks)
        patches = jnp.concatenate([images[:, i, j] for i in slices[0] for j in slices[1]], -1)
        return dense(patches.reshape(-1, len(matrix)), matrix, b)

    size = _group_size(count, _IN_CACHE // (math.prod(sides) * len(matrix)))
    x = x[:, : (sides[0] - 1) * stride + kernel[0], : (sides[1] - 1) * stride + kernel[1]]
    x = jnp.pad(x, [(0, -count % size), (0, 0), (0, 0), (0, 0)])
    return lax.map(on_group, x.reshape(-1, size, *x.shape[1:])).reshape(-1, *sides, len(w))[:count]


def whole(x: Tensor, w: Tensor, b: Tensor, stride: int, padding: Padding, dtype: Any) -> Tensor:
    """The float32 bias makes the sum float32."""
    sides: Any = padding[:2], padding[2:]
    x, w, layouts = x.astype(dtype), w.astype(dtype), ("NHWC", "OHWI", "NHWC")
    return lax.conv_general_dilated(x, w, (stride, stride), sides, None, None, layouts) + b


@partial(jax.jit, static_argnums=(3, 4, 5, 6))  # Or each plain call would compile its loop anew.
def convolve(
    x: Tensor, w: Tensor, b: Tensor, stride: int, padding: Padding, dense: Dense, dtype: Any
) -> Tensor:
    return lax.platform_dependent(
        cpu=lambda: by_patches(x, w, b, stride, padding, dense),
        default=lambda: whole(x, w, b, stride, padding, dtype),
    )

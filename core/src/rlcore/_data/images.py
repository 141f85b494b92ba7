"""Recognise images, and apply the image options."""

import numpy as np
from gymnasium.spaces import Box

from rlcore._base.machine import check_memory
from rlcore._base.types import Array
from rlcore._settings.model import ModelSettings

SMALLEST_CONVOLVED = 8
"""Below this many pixels a side, an image is flattened unless `conv_filters` is given."""
_LARGEST_GRID, _MOST_CODES, _GRID_FILTERS = 16, 32, 16


def area_weights(old: int, new: int) -> Array:
    """The [new, old] matrix that resizes one axis, each new pixel averaging what it covers."""
    edges = np.arange(new + 1) * old / new
    pixels = np.arange(old)
    overlap = np.minimum(edges[1:, None], pixels + 1) - np.maximum(edges[:-1, None], pixels)
    weights: Array = (np.maximum(overlap, 0) * new / old).astype(np.float32)
    return weights


def _layout(space: Box, model: ModelSettings) -> str | None:
    """The meaning of each axis (S is a stack of frames), or None if it is no image."""
    shape, is_bytes = space.shape, space.dtype == np.uint8
    if len(shape) == 2:
        large = is_bytes and min(shape) >= SMALLEST_CONVOLVED and space.high.max() == 255
        return "HW" if large or model.conv_filters else None
    if len(shape) == 4:
        stacked = shape[3] in (1, 3) and min(shape[1:3]) >= SMALLEST_CONVOLVED
        return "SHWC" if stacked else None
    if len(shape) != 3:
        return None
    first = shape[0] != shape[1] and (shape[1] == shape[2] or shape[0] < shape[2])
    channels, sides = (shape[0], shape[1:]) if first else (shape[2], shape[:2])
    pixel_like = channels in (1, 3, 4) and (is_bytes or space.is_bounded())
    if min(sides) >= SMALLEST_CONVOLVED or pixel_like or model.conv_filters:
        return "CHW" if first else "HWC"
    return None


def _is_grid(space: Box, height: int, width: int, model: ModelSettings) -> bool:
    if model.as_grid is not None:
        return model.as_grid
    if model.asks_for_convolutions or max(height, width) > _LARGEST_GRID:
        return False
    span = float(space.high.max()) - float(space.low.min())
    holds_codes = space.dtype.kind in "biu" and span < _MOST_CODES
    return holds_codes or min(height, width) < SMALLEST_CONVOLVED


class Image:
    """One image leaf. It is stored as uint8 if it came so, and otherwise as float32."""

    luma = np.array([0.299, 0.587, 0.114], np.float32)

    def __init__(self, space: Box, layout: str, model: ModelSettings) -> None:
        self.layout = layout
        size = dict(zip(layout, space.shape, strict=True))
        self.gray = model.grayscale and size.get("C") == 3
        old = size["H"], size["W"]
        self.height, self.width = (model.dim, model.dim) if model.dim else old
        self.resize: tuple[Array, Array] | None = None
        if (self.height, self.width) != old:
            pixels = self.height * (self.width + sum(old))
            check_memory(32 * pixels, f"Resizing to {self.height:,} pixels a side", "model.dim")
            self.resize = area_weights(old[0], self.height), area_weights(old[1], self.width)
        self.channels = size.get("S", 1) * (1 if self.gray else size.get("C", 1))
        self.channels_first = layout in ("CHW", "SHWC") or model.channel_major
        self.is_grid = _is_grid(space, self.height, self.width, model)
        """Its cells hold codes or flags, which `observation_filter` standardises one by one."""
        is_large = min(self.height, self.width) >= SMALLEST_CONVOLVED
        self.convolved = not self.is_grid and (is_large or bool(model.conv_filters))
        filters = _GRID_FILTERS * is_large if model.grid_filters is None else model.grid_filters
        self.grid_filters = filters * (self.is_grid and min(self.height, self.width) >= 3)
        self.dtype = np.dtype(np.uint8 if space.dtype == np.uint8 else np.float32)
        low, high = float(space.low.min()), float(space.high.max())
        self.scale, self.shift, self.bounds = 1.0, 0.0, (low, high)
        """The network sees `stored * scale + shift`, which lies within `bounds`."""
        # Wider bounds than 16 bits' say "unbounded", and scaling by them would erase the values.
        self.has_pixels = 0 < high - low <= 65535
        if self.has_pixels:
            floor = -1.0 if model.zero_mean else 0.0
            self.scale = (1 - floor) / (high - low)
            self.shift, self.bounds = floor - low * self.scale, (floor, 1.0)

    @classmethod
    def of(cls, space: Box, model: ModelSettings) -> "Image | None":
        layout = _layout(space, model)
        return cls(space, layout, model) if layout else None

    @property
    def shape(self) -> tuple[int, ...]:
        sides = self.height, self.width
        return (self.channels, *sides) if self.channels_first else (*sides, self.channels)

    def convert(self, images: Array) -> Array:
        """A batch as the environment gave it, in the stored form."""
        # Every layout becomes [N, S, C, H, W].
        x = images.reshape(*images.shape, 1, 1)
        axes = "N" + self.layout + "".join(a for a in "SC" if a not in self.layout)
        x = x.reshape(x.shape[:5]).transpose([axes.index(axis) for axis in "NSCHW"])
        if self.gray:
            x = (np.moveaxis(x, 2, -1).astype(np.float32) @ self.luma)[:, :, None]
        if self.resize is not None:
            x = self.resize[0] @ np.ascontiguousarray(x, np.float32) @ self.resize[1].T
        if self.dtype == np.uint8 and x.dtype != np.uint8:
            x = np.rint(x)
        x = x.astype(self.dtype, copy=False).reshape(len(x), -1, self.height, self.width)
        return x if self.channels_first else x.transpose(0, 2, 3, 1)

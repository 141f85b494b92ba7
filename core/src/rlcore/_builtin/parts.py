"""The built-in encoder, convolutions, residual blocks and LSTM."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import (
    Dense,
    LayerNorm,
    Ops,
    Orthogonal,
    Part,
    PartContext,
    Tensor,
    activate,
    check_memory,
)

_GAIN = 2**0.5


class Encoder(Part):
    """Each image's features, and each other column as it is, side by side."""

    def __init__(self, context: PartContext) -> None:
        spaces, model = context.spaces, context.settings.model
        for key in ("conv_filters", "convolutions"):
            if getattr(model, key) and not spaces.observations.convolved:
                raise ConfigError(
                    f"model.{key} needs an image, and {spaces.observation_space} has none."
                )
        if model.grid_filters and not spaces.observations.has_grid_filters:
            raise ConfigError(
                f"model.grid_filters needs a grid of 3 x 3 cells or more, and "
                f"{spaces.observation_space} has none."
            )
        self.columns: list[tuple[str, Part | None, bool]] = []
        self.size, places = 0, {}
        for leaf in (x for x in spaces.observations.leaves if x.key in context.shape):
            if (image := leaf.image) and (image.convolved or image.grid_filters):
                own = context.at(leaf.key, (image.height, image.width, image.channels))
                part = (
                    own.build("convolutions") if image.convolved else Grid(own, image.grid_filters)
                )
                self.columns.append((leaf.key, part, image.channels_first))
                self.size += part.size
            else:
                self.columns.append((leaf.key, None, False))
                places[leaf.key] = self.size
                self.size += leaf.size
        self.places = places

    def __call__(self, ops: Ops, weights: Mapping[str, Tensor], x: Mapping[str, Tensor]) -> Tensor:
        pieces = []
        for key, part, channels_first in self.columns:
            y = x[key]
            if part:
                y = part(ops, weights, ops.transpose(y, (0, 2, 3, 1)) if channels_first else y)
            elif len(y.shape) != 2:
                y = ops.reshape(y, (y.shape[0], -1))
            pieces.append(y)
        return pieces[0] if len(pieces) == 1 else ops.concat(pieces)


class _Filters:
    """A convolution and ReLU. `layer_norm: true` normalises all its outputs between them."""

    def __init__(self, context: PartContext, name: str, layer: Any) -> None:
        shape, self._stride, self._padding, sides = layer
        self._w = context.weight(f"{name}/w", Orthogonal(shape, _GAIN))
        self._b = context.weight(f"{name}/b", np.zeros(shape[0]))
        self.shape: tuple[int, ...] = (*sides, shape[0])
        self.size = math.prod(self.shape)
        is_normalised = context.settings.model.layer_norm is True
        self._norm = LayerNorm(context, f"{name}/norm", self.size) if is_normalised else None

    def __call__(self, ops: Ops, weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
        x = ops.conv2d(x, weights[self._w], weights[self._b], self._stride, self._padding)
        if self._norm:
            x = self._norm(ops, weights, ops.reshape(x, (x.shape[0], self.size)))
            x = ops.reshape(x, (x.shape[0], *self.shape))
        return ops.relu(x)


class Grid(Part):
    """What filters of 3 x 3 find at each place. The hidden layers follow."""

    def __init__(self, context: PartContext, filters: int) -> None:
        plan = _plan(context.shape, [[filters, 3, 1]], padded=False)
        assert plan is not None
        self._filters = _Filters(context, "grid", plan[0])
        self.size = self._filters.size

    def __call__(self, ops: Ops, weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
        return ops.reshape(self._filters(ops, weights, x), (x.shape[0], self.size))


def _default_filters(height: int, width: int) -> list[list[int]]:
    """Mnih et al.'s (2015) stack from 64 pixels a side; below that, small kernels.

    Either way, further layers of stride 2 leave at most 12 x 12 positions.
    """
    side = min(height, width)
    filters = [[32, 8, 4], [64, 4, 2], [64, 3, 1]] if side >= 64 else [[16, 3, 1 + (side >= 24)]]
    for _, kernel, stride in filters:
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    while (len(filters) < 2 or height * width > 144) and min(height, width) >= 3:
        filters.append([min(2 * filters[-1][0], 64), 3, 2])
        height, width = (height - 3) // 2 + 1, (width - 3) // 2 + 1
    return filters


def _plan(shape: Any, filters: Sequence[Any], padded: bool) -> list[Any] | None:
    """Each layer's weight shape, stride, padding and outputs' sides. None if it does not fit."""
    (*sides, channels), layers = shape, []
    for index, (outputs, kernel, stride) in enumerate(filters):
        kernel = [kernel] * 2 if isinstance(kernel, int) else kernel
        padding: list[int] = []
        for axis in range(2):
            zeros = 0
            if padded and index < len(filters) - 1:
                zeros = max((sides[axis] - 1) // stride * stride + kernel[axis] - sides[axis], 0)
            padding += zeros // 2, zeros - zeros // 2
            sides[axis] = (sides[axis] + zeros - kernel[axis]) // stride + 1
        if min(sides) < 1:
            return None
        layers.append(((outputs, *kernel, channels), stride, tuple(padding), tuple(sides)))
        channels = outputs
    return layers


class Convolutions(Part):
    """Convolutions and one dense layer, all with ReLU.

    Nothing is padded. Filters that fit only with RLlib's padding (the same size out, for all but
    the last layer) get that.
    """

    def __init__(self, context: PartContext) -> None:
        model, (height, width, _) = context.settings.model, context.shape
        filters = model.conv_filters or _default_filters(height, width)
        plan = _plan(context.shape, filters, False) or _plan(context.shape, filters, True)
        if plan is None:
            raise ConfigError(
                f"model.conv_filters {filters} need a larger image than {height} x {width}. Use "
                "smaller kernels or strides, or null for the default filters."
            )
        self.layers = [_Filters(context, f"conv{i}", layer) for i, layer in enumerate(plan)]
        self.size = model.conv_features or (512 if min(height, width) >= 64 else 128)
        self.dense = Dense(
            context, "features", Orthogonal((self.layers[-1].size, self.size), _GAIN)
        )
        self.norm = LayerNorm(context, "features/norm", self.size) if model.layer_norm else None

    def __call__(self, ops: Ops, weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(ops, weights, x)
        x = self.dense(ops, weights, ops.reshape(x, (x.shape[0], -1)))
        return ops.relu(self.norm(ops, weights, x) if self.norm else x)


class Residual(Part):
    """A linear layer, blocks that each add to it, and a normalisation (SimBa, Lee et al. 2025).

    A block normalises, widens by `expansion`, activates, and narrows again.
    """

    def __init__(
        self, context: PartContext, width: int = 128, blocks: int = 1, expansion: int = 4
    ) -> None:
        for name, value in {"width": width, "blocks": blocks, "expansion": expansion}.items():
            if type(value) is not int or value < 1:
                raise ConfigError(
                    f"model.mlp.{name} must be a whole number above 0, not {value!r}."
                )
        inner = width * expansion
        check_memory(8 * blocks * width * inner, "The residual blocks", "model.mlp's sizes")
        self.size, self._activation = width, context.settings.model.fcnet_activation
        self.first_layers = [Dense(context, "embedding", Orthogonal((context.shape[0], width)))]
        self._blocks = [
            (
                LayerNorm(context, f"block{i}/norm", width),
                Dense(context, f"block{i}/wide", Orthogonal((width, inner), _GAIN)),
                Dense(context, f"block{i}/narrow", Orthogonal((inner, width))),
            )
            for i in range(blocks)
        ]
        self._norm = LayerNorm(context, "norm", width)

    def __call__(self, ops: Ops, weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
        x = self.first_layers[0](ops, weights, x)
        for norm, wide, narrow in self._blocks:
            inner = activate(ops, self._activation, wide(ops, weights, norm(ops, weights, x)))
            x = x + narrow(ops, weights, inner)
        return self._norm(ops, weights, x)


class Lstm(Part):
    """Its gates are in the order input, forget, output, cell. The forget gates start open."""

    def __init__(self, context: PartContext) -> None:
        self.size = size = context.settings.model.lstm_cell_size
        check_memory(16 * size * size, f"An LSTM of size {size:,}", "model.lstm_cell_size")
        w, b = Orthogonal((context.shape[0], 4 * size), 2.0), np.repeat([0, 1, 0, 0], size)
        self.first_layers = [Dense(context, "lstm/input", w, b)]
        self.w = context.weight("lstm/recurrent", Orthogonal((size, 4 * size)))
        self.initial_state = [np.zeros(size, np.float32) for _ in range(2)]

    def __call__(self, ops: Ops, weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
        return self.first_layers[0](ops, weights, x)

    def step(
        self, ops: Ops, weights: Mapping[str, Tensor], x: Tensor, state: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        (h, c), size = state, self.size
        gates, cell = ops.split(x + h @ weights[self.w], [3 * size, size])
        enter, forget, leave = ops.split(ops.sigmoid(gates), [size] * 3)
        c = forget * c + enter * ops.tanh(cell)
        h = leave * ops.tanh(c)
        return h, [h, c]

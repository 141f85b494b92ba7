"""The built-in encoder, convolutions and LSTM."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Dense, Ops, Orthogonal, Part, PartContext, Tensor, check_memory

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
        self.columns: list[tuple[str, Part | None, bool]] = []
        self.size, places = 0, {}
        for leaf in (x for x in spaces.observations.leaves if x.key in context.shape):
            if (image := leaf.image) and image.convolved:
                shape = image.height, image.width, image.channels
                part = context.at(leaf.key, shape).build("convolutions")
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


def _plan(shape: Any, filters: Sequence[Any], padded: bool) -> tuple[list[Any], int] | None:
    """Each layer's (weight shape, stride, padding), and the flat size. None if it does not fit."""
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
        layers.append(((outputs, *kernel, channels), stride, tuple(padding)))
        channels = outputs
    return layers, sides[0] * sides[1] * channels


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
        self.layers = []
        for index, (shape, stride, padding) in enumerate(plan[0]):
            w = context.weight(f"conv{index}/w", Orthogonal(shape, _GAIN))
            b = context.weight(f"conv{index}/b", np.zeros(shape[0]))
            self.layers.append((w, b, stride, padding))
        self.size = model.conv_features or (512 if min(height, width) >= 64 else 128)
        self.dense = Dense(context, "features", Orthogonal((plan[1], self.size), _GAIN))

    def __call__(self, ops: Ops, weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
        for w, b, stride, padding in self.layers:
            x = ops.relu(ops.conv2d(x, weights[w], weights[b], stride, padding))
        return ops.relu(self.dense(ops, weights, ops.reshape(x, (x.shape[0], -1))))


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

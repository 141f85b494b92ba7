"""Layers: each declares its parameters in a shared table, and reads them back by name."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.machine import check_memory
from rlcore._base.types import Array, Tensor
from rlcore._data.images import Image
from rlcore._data.observations import CENTRAL_KEY
from rlcore._data.ops import Ops
from rlcore._data.spaces import Spaces
from rlcore._settings.model import ModelSettings

Tensors = Mapping[str, Tensor]
HIDDEN_GAIN = 2**0.5


@dataclass(frozen=True)
class Orthogonal:
    """A weight that starts as a scaled orthogonal matrix: [first axis, all the others]."""

    shape: tuple[int, ...]
    gain: float

    def draw(self, rng: np.random.Generator) -> Array:
        rows, columns = self.shape[0], int(np.prod(self.shape[1:]))
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r)) * self.gain
        return np.ascontiguousarray(q if rows >= columns else q.T, np.float32).reshape(self.shape)


@dataclass(frozen=True)
class Uniform:
    """A weight that starts anywhere within `bound` of 0."""

    shape: tuple[int, ...]
    bound: float

    def draw(self, rng: np.random.Generator) -> Array:
        return rng.uniform(-self.bound, self.bound, self.shape).astype(np.float32)


Table = dict[str, Orthogonal | Uniform | Array]
"""Every parameter's first value, or the way to draw it."""


def check_weights(count: int, bytes_each: int) -> None:
    sizes = "model.fcnet_hiddens, model.lstm_cell_size or the other sizes under model"
    check_memory(count * bytes_each, f"A network of {count:,} weights or more", sizes)


def activate(ops: Ops, name: str, x: Tensor) -> Tensor:
    if name == "tanh":
        return ops.tanh(x)
    if name == "relu":
        return ops.relu(x)
    if name == "elu":
        return ops.where(x > 0, x, ops.exp(ops.minimum(x, 0.0)) - 1.0)
    return x if name == "linear" else x * ops.sigmoid(x)


class Dense:
    def __init__(self, table: Table, name: str, inputs: int, outputs: int, gain: float) -> None:
        check_weights(inputs * outputs, 4)
        self.w, self.b = f"{name}/w", f"{name}/b"
        table[self.w] = Orthogonal((inputs, outputs), gain)
        table[self.b] = np.zeros(outputs, np.float32)

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor) -> Tensor:
        return ops.dense(x, weights[self.w], weights[self.b])


class NoisyDense:
    """A layer with factorised noise on its weights. Each row has its own, from `start` on."""

    def __init__(self, table: Table, plain: Dense, size: float, start: int) -> None:
        inputs, outputs = table[plain.w].shape
        self.plain, self.w, self.b = plain, f"{plain.w}_sigma", f"{plain.b}_sigma"
        for key, shape in ((self.w, (inputs, outputs)), (self.b, outputs)):
            table[key] = np.full(shape, size / inputs**0.5, np.float32)
        self._start, self._middle, self.stop = start, start + inputs, start + inputs + outputs

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor, noise: Tensor) -> Tensor:
        before, after = noise[:, self._start : self._middle], noise[:, self._middle : self.stop]
        added = ops.dense(x * before, weights[self.w], weights[self.b]) * after
        return self.plain(ops, weights, x) + added


class Mlp:
    def __init__(
        self, table: Table, name: str, inputs: int, hiddens: Sequence[int], model: ModelSettings
    ) -> None:
        sizes = [inputs, *hiddens]
        self.layers = [
            Dense(table, f"{name}/fc{i}", sizes[i], sizes[i + 1], HIDDEN_GAIN)
            for i in range(len(hiddens))
        ]
        if model.fcnet_init == "uniform":
            for layer, size in zip(self.layers, sizes, strict=False):
                table |= {key: Uniform(table[key].shape, size**-0.5) for key in (layer.w, layer.b)}
        self.activation, self.size = model.fcnet_activation, sizes[-1]

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = activate(ops, self.activation, layer(ops, weights, x))
        return x


def default_filters(height: int, width: int) -> list[list[int]]:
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


def _plan(image: Image, filters: Sequence[Any], padded: bool) -> tuple[list[Any], int] | None:
    """Each layer's (weight shape, stride, padding), and the flat size. None if it does not fit."""
    sides, channels, layers = [image.height, image.width], image.channels, []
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


class ConvStack:
    """Convolutions and one dense layer, all with ReLU.

    Nothing is padded. Filters that fit only with RLlib's padding (the same size out, for all but
    the last layer) get that.
    """

    def __init__(
        self, table: Table, name: str, image: Image, filters: Sequence[Any] | None, size: int | None
    ) -> None:
        filters = filters or default_filters(image.height, image.width)
        plan = _plan(image, filters, padded=False) or _plan(image, filters, padded=True)
        if plan is None:
            raise ConfigError(
                f"model.conv_filters {filters} need a larger image than {image.height} x "
                f"{image.width}. Use smaller kernels or strides, or null for the default filters."
            )
        self.channels_first, self.layers = image.channels_first, []
        for index, (shape, stride, padding) in enumerate(plan[0]):
            check_weights(math.prod(shape), 4)
            w, b = f"{name}/conv{index}/w", f"{name}/conv{index}/b"
            table[w], table[b] = Orthogonal(shape, HIDDEN_GAIN), np.zeros(shape[0], np.float32)
            self.layers.append((w, b, stride, padding))
        self.size = size or (512 if min(image.height, image.width) >= 64 else 128)
        self.dense = Dense(table, f"{name}/features", plan[1], self.size, HIDDEN_GAIN)

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor) -> Tensor:
        if self.channels_first:
            x = ops.transpose(x, (0, 2, 3, 1))
        for w, b, stride, padding in self.layers:
            x = ops.relu(ops.conv2d(x, weights[w], weights[b], stride, padding))
        return ops.relu(self.dense(ops, weights, ops.reshape(x, (x.shape[0], -1))))


class Lstm:
    def __init__(self, table: Table, name: str, inputs: int, size: int, chunk: int) -> None:
        check_weights(4 * size * size, 4)
        self.project = Dense(table, f"{name}/input", inputs, 4 * size, 2.0)
        # The forget gates start open.
        table[self.project.b] = np.repeat(np.array([0, 1, 0, 0], np.float32), size)
        self.w = f"{name}/recurrent"
        table[self.w] = Orthogonal((size, 4 * size), 1.0)
        self.size, self.chunk = size, chunk

    def step(
        self, ops: Ops, weights: Tensors, x: Tensor, state: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """One step on `x` [N, F], with the state [N, S] each."""
        projected = self.project(ops, weights, x)[None]
        _, h, c = ops.lstm(projected, weights[self.w], state[0], state[1], None)
        return h, [h, c]

    def follow(
        self, ops: Ops, weights: Tensors, x: Tensor, state: Sequence[Tensor], starts: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """As `unroll`, but in one piece from a state [B, S], which it returns too."""
        projected = ops.reshape(self.project(ops, weights, x), (*starts.shape, 4 * self.size))
        keep = 1.0 - starts[..., None]
        outputs, h, c = ops.lstm(projected, weights[self.w], state[0], state[1], keep)
        return ops.reshape(outputs, (-1, self.size)), [h, c]

    def unroll(
        self, ops: Ops, weights: Tensors, x: Tensor, state: Sequence[Tensor], starts: Tensor
    ) -> Tensor:
        """`x` [R * B, F] to [R * B, S], given `starts` [R, B] and the stored states [C, B, S].

        The C chunks run side by side, each from its own stored state.
        """
        rows, width = starts.shape
        length = min(self.chunk, rows)
        chunks = -(-rows // length)

        def fold(flat: Tensor) -> Tensor:
            size = flat.shape[-1]
            if missing := (chunks * length - rows) * width:
                flat = ops.concat([flat, ops.stop_gradient(flat[:missing])], 0)
            flat = ops.transpose(ops.reshape(flat, (chunks, length, width, size)), (1, 0, 2, 3))
            return ops.reshape(flat, (length, chunks * width, size))

        h, c = (ops.reshape(part[:chunks], (chunks * width, self.size)) for part in state)
        keep = fold(ops.reshape(1.0 - starts, (rows * width, 1)))
        outputs, _, _ = ops.lstm(fold(self.project(ops, weights, x)), weights[self.w], h, c, keep)
        outputs = ops.reshape(outputs, (length, chunks, width, self.size))
        outputs = ops.reshape(ops.transpose(outputs, (1, 0, 2, 3)), (-1, self.size))
        return outputs[: rows * width]


class BuiltinEncoder:
    """Convolutions for each image. Any other input joins their features in an MLP."""

    initial_state: Sequence[Array] = ()

    def __init__(
        self,
        table: Table,
        name: str,
        spaces: Spaces,
        model: ModelSettings,
        action_size: int,
        central_size: int = 0,
    ) -> None:
        self.parts: list[tuple[str, ConvStack | None]] = [(CENTRAL_KEY, None)] * bool(central_size)
        self.places = {CENTRAL_KEY: 0} if central_size else {}
        """Where each column that is not convolved begins among the MLP's inputs."""
        size = central_size
        for leaf in spaces.observations.leaves:
            stack = None
            if leaf.image and leaf.image.convolved:
                prefix = f"{name}/{leaf.key}"
                stack = ConvStack(
                    table, prefix, leaf.image, model.conv_filters, model.conv_features
                )
            else:
                self.places[leaf.key] = size
            self.parts.append((leaf.key, stack))
            size += stack.size if stack else leaf.size
        if model.conv_filters and not spaces.observations.convolved:
            raise ConfigError(
                f"model.conv_filters needs an image, and {spaces.observation_space} has none."
            )
        lone_image = len(self.parts) == 1 and spaces.observations.convolved and not action_size
        hiddens = [] if lone_image else model.fcnet_hiddens
        self.mlp = Mlp(table, name, size + action_size, hiddens, model)
        self.size = self.mlp.size

    def __call__(
        self, ops: Ops, weights: Tensors, obs: Tensors, state: Sequence[Tensor], actions: Any
    ) -> tuple[Any, Sequence[Tensor]]:
        pieces = []
        for key, stack in self.parts:
            x = obs[key]
            if stack:
                x = stack(ops, weights, x)
            elif len(x.shape) != 2:
                x = ops.reshape(x, (x.shape[0], -1))
            pieces.append(x)
        if actions is not None:
            pieces.append(actions)
        return self.mlp(ops, weights, pieces[0] if len(pieces) == 1 else ops.concat(pieces)), ()

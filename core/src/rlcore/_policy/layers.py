"""Dense layers, of which parts and heads are made."""

from collections.abc import Sequence

import numpy as np

from rlcore._base.types import Tensor
from rlcore._data.ops import Ops
from rlcore._policy.part import Dense, First, Orthogonal, Part, PartContext, Tensors, Uniform


def activate(ops: Ops, name: str, x: Tensor) -> Tensor:
    """`name` is a value of `model.fcnet_activation`."""
    if name == "tanh":
        return ops.tanh(x)
    if name == "relu":
        return ops.relu(x)
    if name == "elu":
        return ops.where(x > 0, x, ops.exp(ops.minimum(x, 0.0)) - 1.0)
    return x if name == "linear" else x * ops.sigmoid(x)


class LayerNorm:
    """Normalises each row of [N, size] (Ba et al. 2016), with `<name>/gain` and `<name>/b`."""

    def __init__(self, context: PartContext, name: str, size: int) -> None:
        self.gain = context.weight(f"{name}/gain", np.ones(size))
        self.b = context.weight(f"{name}/b", np.zeros(size))

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor) -> Tensor:
        return ops.layer_norm(x, weights[self.gain], weights[self.b])


class NoisyDense:
    """A layer with factorised noise on its weights. Each row has its own, from `start` on."""

    def __init__(self, context: PartContext, plain: Dense, size: float, start: int) -> None:
        self.plain, (inputs, outputs) = plain, plain.shape
        name, spread = plain.w.removeprefix(f"{context.name}/")[:-2], size / inputs**0.5
        self.w = context.weight(f"{name}/w_sigma", np.full(plain.shape, spread))
        self.b = context.weight(f"{name}/b_sigma", np.full(outputs, spread))
        self._start, self._middle, self.stop = start, start + inputs, start + inputs + outputs

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor, noise: Tensor) -> Tensor:
        before, after = noise[:, self._start : self._middle], noise[:, self._middle : self.stop]
        added = ops.dense(x * before, weights[self.w], weights[self.b]) * after
        return self.plain(ops, weights, x) + added


class Mlp(Part):
    """Dense layers of the widths `hiddens`, by default `model.fcnet_hiddens`, each activated.

    Under `model.layer_norm` each is normalised first, or only the last.
    """

    def __init__(self, context: PartContext, hiddens: Sequence[int] | None = None) -> None:
        model = context.settings.model
        self.activation, self.size = model.fcnet_activation, context.shape[0]
        self.layers: list[Dense] = []
        self._norms: dict[int, LayerNorm] = {}
        widths = model.fcnet_hiddens if hiddens is None else hiddens
        for i, width in enumerate(widths):
            first: list[First] = [Orthogonal((self.size, width), 2**0.5)]
            if model.fcnet_init == "uniform":
                first = [Uniform(x, self.size**-0.5) for x in ((self.size, width), (width,))]
            self.layers.append(Dense(context, f"fc{i}", *first))
            self.size = width
            if model.layer_norm is True or (model.layer_norm and i == len(widths) - 1):
                self._norms[i] = LayerNorm(context, f"norm{i}", width)
        self.first_layers = self.layers[:1]

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor) -> Tensor:
        for i, layer in enumerate(self.layers):
            x = self.after(i, ops, weights, layer(ops, weights, x))
        return x

    def after(self, layer: int, ops: Ops, weights: Tensors, x: Tensor) -> Tensor:
        """What follows one dense layer."""
        x = self._norms[layer](ops, weights, x) if layer in self._norms else x
        return activate(ops, self.activation, x)

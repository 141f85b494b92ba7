"""Layers on items [N, room, width]. No weight depends on the room."""

import math
from collections.abc import Mapping

from rlcore.api import MASKED, Dense, Ops, PartContext, Tensor, Uniform
from rlcore_sets.config import HEADS

Tensors = Mapping[str, Tensor]


class Linear:
    """A dense layer on the last axis. It starts with `variance` for inputs of size 1."""

    def __init__(
        self, context: PartContext, name: str, inputs: int, outputs: int, variance: float
    ) -> None:
        first = Uniform((inputs, outputs), math.sqrt(3 * variance / inputs))
        self._dense = Dense(context, name, first, Uniform((outputs,), inputs**-0.5))

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor) -> Tensor:
        inputs, outputs = self._dense.shape
        y = self._dense(ops, weights, ops.reshape(x, (-1, inputs)))
        return ops.reshape(y, (-1, *x.shape[1:-1], outputs))


def _shares(ops: Ops, scores: Tensor, allowed: Tensor) -> Tensor:
    """A softmax over the allowed places of the last axis; zeros where there is none."""
    return ops.exp(ops.log_softmax(scores + (1.0 - allowed) * MASKED)) * allowed


class Summary:
    """Attention with learned queries (Lee et al. 2019), and the count, which a mean would lose."""

    def __init__(self, context: PartContext, name: str, width: int) -> None:
        self._scores, self.size = Linear(context, name, width, HEADS, 1.0), HEADS * width + 1

    def __call__(self, ops: Ops, weights: Tensors, items: Tensor, present: Tensor) -> Tensor:
        scores = ops.transpose(self._scores(ops, weights, items), (0, 2, 1))
        means = _shares(ops, scores, present[:, None]) @ items
        count = ops.log(1.0 + ops.sum(present, -1))[:, None]
        return ops.concat([ops.reshape(means, (-1, self.size - 1)), count])


class PairAttention:
    """Each item attends to others. What is known of a pair sways its score, and is passed on."""

    def __init__(self, context: PartContext, name: str, width: int, pair_size: int) -> None:
        self._width, self._pair_size = width, pair_size
        self._read = Linear(context, f"{name}/read", width, 3 * width, 1.0)
        self._write = Linear(context, f"{name}/write", width + HEADS * pair_size, width, 0.5)
        self._sway = Linear(context, f"{name}/pairs", pair_size, HEADS, 1.0) if pair_size else None

    def __call__(
        self, ops: Ops, weights: Tensors, items: Tensor, allowed: Tensor, pairs: Tensor
    ) -> Tensor:
        """`allowed` broadcasts to [N, room, room], and `pairs` is [N, room, room, pair_size]."""
        room, each = items.shape[1], self._width // HEADS
        queries, keys, values = (
            ops.transpose(ops.reshape(x, (-1, room, HEADS, each)), (0, 2, 1, 3))
            for x in ops.split(self._read(ops, weights, items), [self._width] * 3)
        )
        scores = (queries * each**-0.5) @ ops.transpose(keys, (0, 1, 3, 2))
        if self._sway:
            scores = scores + ops.transpose(self._sway(ops, weights, pairs), (0, 3, 1, 2))
        shares = _shares(ops, scores, allowed[:, None])
        heard = ops.transpose(shares @ values, (0, 2, 1, 3))
        if self._sway:
            heard = ops.concat([heard, ops.transpose(shares, (0, 2, 1, 3)) @ pairs])
        heard = ops.reshape(heard, (-1, room, self._width + HEADS * self._pair_size))
        return self._write(ops, weights, heard)

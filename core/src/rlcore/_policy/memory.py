"""Run a part that has memory over rows [R * B, ...], given where episodes start [R, B]."""

from collections.abc import Sequence
from typing import Any

from rlcore._base.nests import map_tensors
from rlcore._base.types import Array, Tensor
from rlcore._data.ops import Ops
from rlcore._policy.part import Part, Tensors

Stepped = tuple[Tensor, Sequence[Tensor]]
"""A part's output and its next state."""


def _reset(ops: Ops, x: Tensor, initial: Array, keep: Tensor) -> Tensor:
    if initial.ndim == 1 and not initial.any():
        return x * keep
    kept = ops.reshape(keep, (-1, *[1] * initial.ndim)) > 0
    return ops.where(kept, x, ops.constant(initial, keep))


def _scan(part: Part, ops: Ops, weights: Tensors, x: Any, state: Any, keep: Tensor) -> Stepped:
    """`x` is a tensor [L, N, ...] or a dict of them, and `keep` [L, N, 1] is 0 at a start."""
    keys = list(x) if isinstance(x, dict) else None

    def step(state: Sequence[Tensor], row: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        state = [_reset(ops, *pair, row[0]) for pair in zip(state, part.initial_state, strict=True)]
        given = dict(zip(keys, row[1:], strict=True)) if keys else row[1]
        output, state = part.step(ops, weights, given, state)
        return list(state), output

    state, outputs = ops.scan(step, list(state), [keep, *(x.values() if keys else [x])])
    return outputs, state


def follow(part: Part, ops: Ops, weights: Tensors, x: Any, state: Any, starts: Tensor) -> Stepped:
    """In one piece, from a state [B, ...]."""
    x = map_tensors(lambda flat: ops.reshape(flat, (*starts.shape, *flat.shape[1:])), x)
    outputs, state = _scan(part, ops, weights, x, state, 1.0 - starts[..., None])
    return ops.reshape(outputs, (-1, outputs.shape[-1])), state


def unroll(
    part: Part, ops: Ops, weights: Tensors, x: Any, stored: Any, starts: Tensor, chunk: int
) -> Stepped:
    """In C stretches of `chunk` rows, each from its own stored state [C, B, ...]."""
    rows, width = starts.shape
    length = min(chunk, rows)
    chunks = -(-rows // length)

    def stretch(i: int) -> Tensor:
        mine = map_tensors(lambda flat: flat[i * length * width : (i + 1) * length * width], x)
        state = [each[i] for each in stored]
        return follow(part, ops, weights, mine, state, starts[i * length : (i + 1) * length])[0]

    def fold(flat: Tensor) -> Tensor:
        rest = tuple(flat.shape[1:])
        if missing := (chunks * length - rows) * width:
            flat = ops.concat([flat, ops.stop_gradient(flat[:missing])], 0)
        flat = ops.transpose(ops.reshape(flat, (chunks, length, width, -1)), (1, 0, 2, 3))
        return ops.reshape(flat, (length, chunks * width, *rest))

    if not part.side_by_side:
        return ops.concat([stretch(i) for i in range(chunks)], 0), ()
    state = [ops.reshape(each[:chunks], (chunks * width, *each.shape[2:])) for each in stored]
    keep = fold(ops.reshape(1.0 - starts, (rows * width, 1)))
    outputs, _ = _scan(part, ops, weights, map_tensors(fold, x), state, keep)
    outputs = ops.reshape(outputs, (length, chunks, width, part.size))
    outputs = ops.reshape(ops.transpose(outputs, (1, 0, 2, 3)), (-1, part.size))
    return outputs[: rows * width], ()

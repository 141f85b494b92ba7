"""Network parts: each declares its weights and its memory, and computes on `Ops` alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.machine import check_memory
from rlcore._base.nests import map_leaves
from rlcore._base.types import Array, Tensor
from rlcore._data.numpy_ops import numpy_ops
from rlcore._data.ops import Ops
from rlcore._data.spaces import Spaces
from rlcore._settings.base import Settings
from rlcore.interfaces.algorithm import Head

Tensors = Mapping[str, Tensor]
PROBE_ROWS = 3


@dataclass(frozen=True)
class Orthogonal:
    """A weight that starts as a scaled orthogonal matrix: [first axis, all the others]."""

    shape: tuple[int, ...]
    gain: float = 1.0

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


First = Orthogonal | Uniform | Array
"""A weight's first value, or the way to draw it."""
Table = dict[str, First]


def check_weights(count: int, bytes_each: int) -> None:
    sizes = "model.fcnet_hiddens, model.lstm_cell_size or the other sizes under model"
    check_memory(count * bytes_each, f"A network of {count:,} weights or more", sizes)


class Part:
    """Built as `Part(context, **options)`. It keeps its weights' names, and never their values."""

    size: int
    """The width of its output [N, size]."""
    initial_state: Sequence[Array] = ()
    """Its memory at an episode's start, without a batch axis. With any, it needs `step`."""
    first_layers: Sequence["Dense"] = ()
    """The layers that read its input, if nothing else does. They are adjusted as the
    observations' statistics move, so that the outputs stay as they were."""
    places: Mapping[str, int] = {}
    """For an encoder: where each column that it only passes on begins in its output."""
    side_by_side = True
    """Stretches of `max_seq_len` rows are stepped together, which may double the rows stepped."""
    carried = 0
    """For an encoder: how many of its last outputs skip the later parts, for `head`."""

    def __call__(self, ops: Ops, weights: Tensors, x: Any) -> Any:
        """Its output for rows [N, ...]; with memory, the work that can be done before `step`."""
        return x

    def step(
        self, ops: Ops, weights: Tensors, x: Any, state: Sequence[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """The output and the next state, from one step's rows of what the call returned."""
        raise NotImplementedError(f"{type(self).__name__} has an initial_state, and needs `step`.")

    def head(self, spec: Head) -> tuple[Head, Callable[[Ops, Tensor, Tensor], Tensor] | None]:
        """For an encoder: another head, and `fn(ops, its outputs, carried)` to give `spec`'s."""
        return spec, None


@dataclass(frozen=True)
class PartContext:
    """Where a part stands in a network."""

    name: str
    """What its weights' names begin with."""
    shape: Any
    """One row of its input: (F,), or an image's (H, W, C). An encoder's is a dict by column."""
    spaces: Spaces
    settings: Settings
    _table: Table
    _makers: Mapping[str, Callable[["PartContext"], Part]]

    def weight(self, name: str, first: First) -> str:
        """Declare a weight, and return its key among the `weights` of a call."""
        key = f"{self.name}/{name}"
        if key in self._table:
            raise ConfigError(f"The weight {key} is declared twice. Give one another name.")
        check_weights(math.prod(first.shape), 4)
        self._table[key] = first if hasattr(first, "draw") else np.asarray(first, np.float32)
        return key

    def at(self, name: str, shape: Any) -> "PartContext":
        """The context of a part within this one. With no `name` the two share their prefix."""
        return replace(self, name=f"{self.name}/{name}" if name else self.name, shape=shape)

    def build(self, place: str) -> Part:
        """What `model` has for a place: "encoder", "convolutions", "mlp" or "memory"."""
        part = self._makers[place](self)
        if getattr(self.settings.model, place) is not None:
            _check(part, f"model.{place}", self.shape, self._table)
        return part


class Dense:
    """`x @ w + b` for `x` [N, inputs]. It declares `<name>/w` and `<name>/b`, by default zeros."""

    def __init__(self, context: PartContext, name: str, w: First, b: First | None = None) -> None:
        self.shape = w.shape
        self.w = context.weight(f"{name}/w", w)
        self.b = context.weight(f"{name}/b", np.zeros(w.shape[1]) if b is None else b)

    def __call__(self, ops: Ops, weights: Tensors, x: Tensor) -> Tensor:
        return ops.dense(x, weights[self.w], weights[self.b])


def shapes_of(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [shapes_of(item) for item in value]
    return tuple(value.shape) if hasattr(value, "shape") else f"a {type(value).__name__}"


def _check(part: Part, setting: str, shape: Any, table: Table) -> None:
    """Call a part once, so that a mistake in it is named before any framework meets it."""
    if not isinstance(part, Part) or not hasattr(part, "size"):
        raise ConfigError(f"{setting} must build an rlcore.api.Part with a `size`, not {part!r}.")
    part.initial_state = [np.asarray(x, np.float32) for x in part.initial_state]
    if setting != "model.encoder" and bool(part.initial_state) != (setting == "model.memory"):
        has = "has an" if part.initial_state else "has no"
        raise ConfigError(f"{type(part).__name__} {has} initial_state, so it cannot be {setting}.")
    weights = {key: np.zeros(first.shape, np.float32) for key, first in table.items()}
    state = after = [np.stack([x] * PROBE_ROWS) for x in part.initial_state]
    x = map_leaves(lambda row: np.ones((PROBE_ROWS, *row), np.float32), shape, (dict,))
    with np.errstate(all="ignore"):
        x = part(numpy_ops, weights, x)
        if state:
            x, after = part.step(numpy_ops, weights, x, state)  # type: ignore[assignment]
    found, expected = shapes_of([x, *after]), [(PROBE_ROWS, part.size), *shapes_of(state)]
    if found != expected:
        raise ConfigError(
            f"For {PROBE_ROWS} rows, the output and state of {type(part).__name__} ({setting}) "
            f"have the shapes {found}. Its `size` and `initial_state` ask for {expected}."
        )

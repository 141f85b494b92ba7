"""Join fragments into batches, and deal batches out as minibatches."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlcore.api import Array, Columns, join, unpack


class Batcher:
    """Joins fragments into batches of exactly `width` sequences, and drops nothing."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._waiting: deque[Columns] = deque()
        self._held = 0

    def add(self, *fragments: Mapping[str, Any]) -> list[Columns]:
        """Return the batches that these fragments complete."""
        for fragment in fragments:
            self._waiting.append(unpack(fragment))
            self._held += fragment["valid"].shape[1]
        return [self._take() for _ in range(self._held // self._width)]

    def _take(self) -> Columns:
        parts, missing = [], self._width
        while missing:
            part = self._waiting.popleft()
            if part["valid"].shape[1] > missing:
                self._waiting.appendleft({key: x[:, missing:] for key, x in part.items()})
                part = {key: x[:, :missing] for key, x in part.items()}
            parts.append(part)
            missing -= part["valid"].shape[1]
        self._held -= self._width
        return join(parts)


class Minibatches:
    """Deals a batch out in minibatches [L, N] of one shape, each valid step exactly once a pass.

    With memory each of the N is a sequence that starts at a stored state. Without, it is
    one step. Every column has L rows, so there is no row to bootstrap from. They are spread
    evenly, and the places that are left over hold copies that are not `valid`.
    """

    def __init__(self, batch: Mapping[str, Array], size: int, max_seq_len: int) -> None:
        rows, width = batch["valid"].shape
        flat = {key: x.reshape(x.shape[0] * width, *x.shape[2:]) for key, x in batch.items()}
        self._states = {key: flat.pop(key) for key in batch if key.startswith("state/")}
        length = min(max_seq_len, rows) if self._states else 1
        chunks, envs = np.divmod(np.arange(-(-rows // length) * width), width)
        times = chunks * length + np.arange(length)[:, None]
        self._places = np.minimum(times, rows - 1) * width + envs
        """[L, sequences]: where each step lies in the flat columns."""
        self._valid = (flat.pop("valid")[self._places] != 0) & (times < rows)
        self._columns = flat
        self._sequences = np.flatnonzero(self._valid.any(axis=0))
        self._width = min(max(size // length, 1), len(envs))

    def shuffled(self, rng: np.random.Generator) -> Iterator[Columns]:
        """One pass. Each minibatch is copied out only when it is asked for."""
        count = -(-len(self._sequences) // self._width)
        slots = np.arange(count * self._width).reshape(self._width, count).T
        dealt = rng.permutation(self._sequences).take(slots, mode="wrap")
        for picked, real in zip(dealt, slots < len(self._sequences), strict=True):
            places = self._places.take(picked, 1)
            minibatch = {key: x.take(places, 0) for key, x in self._columns.items()}
            minibatch |= {key: x.take(picked[None], 0) for key, x in self._states.items()}
            minibatch["valid"] = self._valid.take(picked, 1) & real
            yield minibatch

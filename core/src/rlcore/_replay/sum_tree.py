"""A sum tree that finds and updates a whole batch of slots at a time."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

# A level costs a fixed number of NumPy calls, so the tree is wide and shallow. Eight float64
# children fill one cache line.
_SHIFT = 3
_FAN_OUT = 1 << _SHIFT
# The widest top level, which is searched as a plain cumulative sum.
_TOP = 4096
_JUST_UNDER_ONE = 1.0 - 2.0**-52
_ONES = np.ones(_FAN_OUT)


class SumTree:
    """Non-negative values, one a slot, searchable by their cumulative sum."""

    def __init__(self, capacity: int, *, top: int = _TOP) -> None:
        self._levels: list[NDArray[np.float64]] = []  # leaves first, each [parents, fan-out]
        width = capacity
        while width > top:
            width = -(-width // _FAN_OUT)
            self._levels.append(np.zeros((width, _FAN_OUT)))
        self._top = np.zeros(width)
        self._nodes = [level.reshape(-1) for level in self._levels] + [self._top]
        self.values = self._nodes[0][:capacity]
        """The leaves. Read them freely, and change them only through `update`."""

    @property
    def total(self) -> float:
        return float(self._top.sum())

    def update(self, slots: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        """Set the values of slots. A slot that is given twice keeps its last value."""
        self.values[slots] = values
        for level, parents in zip(self._levels, self._nodes[1:], strict=True):
            slots = slots >> _SHIFT
            # Summed afresh from the children, so that rounding errors never build up.
            parents[slots] = level.take(slots, axis=0) @ _ONES

    def find(self, fractions: NDArray[np.float64]) -> NDArray[np.int64]:
        """For each fraction of the total, the first slot whose cumulative sum is over it.

        A slot of value zero is never returned. The total must be positive.
        """
        edges = np.zeros(len(self._top) + 1)
        np.add.accumulate(self._top, out=edges[1:])
        mass = np.minimum(fractions, _JUST_UNDER_ONE) * edges[-1]
        nodes: NDArray[np.int64] = edges.searchsorted(mass, side="right") - 1
        mass -= edges[nodes]

        each = np.arange(len(mass))
        edges = np.zeros((len(mass), _FAN_OUT + 1))
        for level in reversed(self._levels):
            np.add.accumulate(level.take(nodes, axis=0), axis=1, out=edges[:, 1:])
            # Rounding can carry the mass past the last child that is not empty.
            np.minimum(mass, edges[:, -1] * _JUST_UNDER_ONE, out=mass)
            child = (edges > mass[:, None]).argmax(axis=1) - 1
            mass -= edges[each, child]
            nodes = (nodes << _SHIFT) + child
        return nodes

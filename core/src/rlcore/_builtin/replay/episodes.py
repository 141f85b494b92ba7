"""Follow a step in replay to the later steps of its episode."""

from array import array
from operator import getitem
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from rlcore.api import Array


class EpisodeIndex:
    """Each slot refers to the list of its episode's ids, which lives as long as one does.

    An episode's steps arrive in order, so those after a step that is still here are here too.
    """

    def __init__(self, capacity: int) -> None:
        self._by_number: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._lists = np.empty(capacity, object)
        self._places = np.zeros(capacity, np.int64)
        """Where each slot's own id is in its list."""

    def add(self, first_id: int, episodes: Array) -> None:
        for each, number in enumerate(episodes.tolist(), first_id):
            ids, slot = self._by_number.setdefault(number, array("q")), each % len(self._lists)
            self._lists[slot], self._places[slot] = ids, len(ids)
            ids.append(each)

    def steps_after(self, slots: Array) -> Array:
        lengths = np.fromiter(map(len, self._lists[slots]), np.int64, len(slots))
        return lengths - 1 - self._places[slots]

    def later(self, slots: Array, ahead: Array) -> Array:
        """The slots [R, N] that are so many steps on from each of N."""
        rows = (self._places[slots] + ahead).tolist()
        lists = self._lists[slots].tolist()
        ids: Array = np.array([list(map(getitem, lists, row)) for row in rows])
        return ids % len(self._lists)

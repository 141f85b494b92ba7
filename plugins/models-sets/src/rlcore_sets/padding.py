"""Each kind of set as columns of a fixed shape: its items, and flags for those that are there."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore import ConfigError
from rlcore.api import Array, Columns, Leaf, MisfitError, Settings, check_memory
from rlcore_sets.items import Items


class PaddedSet:
    """The columns `key` [room, size] and `present` [room]. It may hold `limit` items."""

    links = edges = ""
    """A graph's further columns."""

    def __init__(
        self, path: tuple[Any, ...], settings: Settings, label: str, room: int, size: int
    ) -> None:
        self._path, self._settings, self.label = path, settings, label
        self.room, self.limit, self.size = room, room, size
        self.leaves: list[Leaf] = []
        self.key, self.present = self._add((), "present", (room, size))

    def _add(self, name: tuple[str, ...], flag: str, shape: tuple[int, ...]) -> tuple[str, str]:
        """Declare a column of rows, and the one of their flags."""
        check_memory(
            20 * np.prod(shape, dtype=float), f"{self.label} as {shape}", "model.max_items"
        )
        rest = self._settings, self.label
        flags = Leaf((*self._path, flag), spaces.MultiBinary(shape[:-1]), *rest)
        rows = Leaf((*self._path, *name), spaces.Box(-np.inf, np.inf, shape), *rest, flags.key)
        self.leaves += rows, flags
        return rows.key, flags.key

    def _check(self, most: int) -> None:
        if most > self.limit:
            raise MisfitError(
                f"{self.label} has {most} items, and model.max_items leaves room for "
                f"{self.limit}. Raise it; under model.choose_from each item needs an action too"
            )

    def _padded(self, rows: Array, counts: Array) -> Columns:
        self._check(int(counts.max(initial=0)))
        present = np.arange(self.room) < counts[:, None]
        items = np.zeros((*present.shape, self.size), np.float32)
        items[present] = rows
        return {self.key: items, self.present: present.astype(np.float32)}

    def columns(self, values: Array) -> Columns:
        """From N sets, as the environment gave them."""
        raise NotImplementedError


class BoxSet(PaddedSet):
    """The environment has padded it, with rows of zeros. The codec derives the flags from them."""

    def __init__(
        self, path: tuple[Any, ...], settings: Settings, label: str, space: Any, limit: int | None
    ) -> None:
        if not isinstance(space, spaces.Box) or len(space.shape) != 2:
            raise ConfigError(
                f"{label} is named as a set, but is {space}. A set is a Sequence, a Graph, or a "
                "Box of the shape [items, features]."
            )
        super().__init__(path, settings, label, space.shape[0], space.shape[1])
        self.limit = min(self.room, limit or self.room)
        self.leaves[0].space, self.leaves[1].is_derived = space, True
        self.is_chosen = False

    def columns(self, values: Array) -> Columns:
        items = self.leaves[0].convert(values)
        if self.limit < self.room:
            present = items.any(axis=-1)
            # An action picks a row, so there the gaps before an item count too.
            counts = present * np.arange(1, self.room + 1) if self.is_chosen else present.sum(-1)
            self._check(int(counts.max(initial=0)))
        return {self.key: items}


class SequenceSet(PaddedSet):
    def __init__(
        self, path: tuple[Any, ...], settings: Settings, label: str, space: Any, room: int
    ) -> None:
        self._items = Items(space.feature_space, settings, label, stacked=space.stack)
        super().__init__(path, settings, label, room, self._items.size)

    def columns(self, values: Array) -> Columns:
        return self._padded(*self._items.read(list(values)))


class GraphSet(PaddedSet):
    """`links` [room, room] flags each edge from a row to a column, and `edges` holds its features.

    Several edges from one node to another are one, with the mean of their features.
    """

    def __init__(
        self, path: tuple[Any, ...], settings: Settings, label: str, space: Any, room: int
    ) -> None:
        self._nodes = Items(space.node_space, settings, f"{label}.nodes", stacked=True)
        super().__init__(path, settings, label, room, self._nodes.size)
        self._edges = None
        if space.edge_space is not None:
            self._edges = Items(space.edge_space, settings, f"{label}.edges", stacked=True)
        size = self._edges.size if self._edges else 1
        self.edges, self.links = self._add(("edges",), "links", (room, room, size))
        if not self._edges:
            self.edges = ""
            del self.leaves[-2]

    def _fields(self, graph: Any) -> list[Any]:
        """A GraphInstance's, which JSON gives as a list or by name."""
        if isinstance(graph, Mapping) and "nodes" in graph:
            graph = [graph.get(name) for name in spaces.GraphInstance._fields]
        if not isinstance(graph, tuple | list) or len(graph) != 3:
            raise MisfitError(f"{self.label} is {graph!r:.80}, not (nodes, edges, edge_links)")
        return [() if field is None else field for field in graph]

    def _links(self, given: Any, nodes: int) -> Array:
        try:
            links = np.asarray(given)
        except ValueError:
            links = np.zeros(1)
        if not links.size:
            return np.zeros((0, 2), np.intp)
        is_whole = links.dtype.kind in "iu" and links.shape[1:] == (2,)
        if not is_whole or links.min() < 0 or links.max() >= nodes:
            raise MisfitError(
                f"{self.label}.edge_links must be pairs of whole numbers from 0 and under {nodes}, "
                f"the number of nodes, not {given!r:.80}"
            )
        return links.astype(np.intp)

    def columns(self, values: Array) -> Columns:
        graphs = [self._fields(graph) for graph in values]
        rows, counts = self._nodes.read([graph[0] for graph in graphs])
        columns = self._padded(rows, counts)
        links = [self._links(graph[2], count) for graph, count in zip(graphs, counts, strict=True)]
        lengths = [len(x) for x in links]
        ends = np.concatenate([np.zeros((0, 2), np.intp), *links])
        places = np.repeat(np.arange(len(graphs)), lengths), ends[:, 0], ends[:, 1]
        joined = np.zeros((len(graphs), self.room, self.room), np.float32)
        np.add.at(joined, places, 1)
        columns[self.links] = np.minimum(joined, 1)
        if self._edges:
            rows, counts = self._edges.read([graph[1] for graph in graphs])
            for edges, pairs in (x for x in zip(counts, lengths, strict=True) if x[0] != x[1]):
                raise MisfitError(f"{self.label} has {edges} edges, but {pairs} edge_links")
            columns[self.edges] = np.zeros((*joined.shape, self._edges.size), np.float32)
            np.add.at(columns[self.edges], places, rows / joined[places][:, None])
        return columns

"""Which episode each row of a dataset belongs to."""

from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.chunks import Chunk
from rlcore_bc.datasets.endings import Ending
from rlcore_bc.datasets.fields import read_scalars
from rlcore_bc.datasets.links import Links, differ

RUN = np.dtype(
    [(name, np.int64) for name in ("part", "chunk", "chunk_rows", "row", "rows", "episode", "step")]
)
"""`rows` consecutive rows of a chunk, from `row`, are an episode's steps from `step`."""


class EpisodeIndex:
    """Built chunk by chunk. Episodes may be interleaved, as parallel environments write them."""

    def __init__(self) -> None:
        self._lengths = array("q")
        self._endings = array("b")
        self._runs = array("q")
        self._scope: tuple[int, str] | None = None
        self._first_in_scope = 0
        self._unmarked: dict[tuple[int, str], int | None] = {}
        """By scope, the episode of its last row, if that is one of several and has no flag."""
        self._unfinished: dict[tuple[Any, ...], int] = {}
        self._expected: dict[tuple[Any, ...], Array] = {}
        """The observations that unfinished episodes must go on with, where the file says."""
        self.jumps = 0
        """How many rows lead elsewhere than to the next. Each cuts its episode off."""
        self.resumed = array("q")
        """The episodes that are the rest of a named one, after such a row."""

    @property
    def lengths(self) -> Array:
        return np.array(self._lengths, np.int64)

    @property
    def endings(self) -> Array:
        endings = np.array(self._endings, np.int8)
        endings[[x for x in self._unmarked.values() if x is not None]] = Ending.UNMARKED
        return endings

    @property
    def runs(self) -> Array:
        return np.array(self._runs, np.int64).view(RUN)

    def add(
        self, part: int, number: int, chunk: Chunk, links: Links | None = None
    ) -> Callable[[int], str]:
        """Take in a chunk, and return a function that says where each of its rows is."""
        if self._scope != (part, chunk.scope):
            self._scope, self._unfinished, self._expected = (part, chunk.scope), {}, {}
            self._first_in_scope = len(self._lengths)
        ids = [_ids(chunk, name) for name in chunk.layout.episode]
        done = _flags(chunk, chunk.layout.done)
        start, endings = _flags(chunk, chunk.layout.episode_start), _endings(chunk, done)
        cut = done[:-1] | start[1:]
        for column in ids:
            cut |= column[1:] != column[:-1]
        jumps = np.append(False, links.jumps & ~cut if links else np.zeros_like(cut))
        cut |= jumps[1:]
        firsts = [0, *(np.flatnonzero(cut) + 1).tolist()]
        names = []
        for row, stop in zip(firsts, [*firsts[1:], len(chunk)], strict=True):
            key = tuple(column[row] for column in ids)
            expected = self._expected.pop(key, None)
            is_new = start[row] or key not in self._unfinished
            if links and not is_new and expected is not None:
                is_new = jumps[row] or differ(expected, links.now[row])
                if is_new:
                    self._endings[self._unfinished[key]] = Ending.TRUNCATED
                    self.jumps += 1
                    self.resumed.extend([len(self._lengths)] * bool(key))
            if links and not done[stop - 1]:
                self._expected[key] = links.after[stop - 1].copy()
            if is_new:
                self._unfinished[key] = len(self._lengths)
                self._lengths.append(0)
                self._endings.append(0)
            episode = self._unfinished.pop(key) if done[stop - 1] else self._unfinished[key]
            step = self._lengths[episode]
            self._runs.extend((part, number, len(chunk), row, stop - row, episode, step))
            self._lengths[episode] += stop - row
            self._endings[episode] = endings[stop - 1]
            names.append(key or (episode - self._first_in_scope,))
        if episode > self._first_in_scope:
            is_unmarked = endings[-1] == Ending.UNSTATED and not done[-1]
            self._unmarked[part, chunk.scope] = episode if is_unmarked else None

        def locate(row: int) -> str:
            if not chunk.layout.episode_marks:
                return place(chunk, row)
            name = names[int(np.searchsorted(firsts, row, side="right")) - 1]
            return f"{place(chunk, row)} (episode {' '.join(map(str, name))})"

        return locate


def place(chunk: Chunk, row: int) -> str:
    return f"{chunk.scope}, {chunk.locate(row)}"


def goes_on(chunk: Chunk) -> Array:
    """The rows after which there surely was an observation that matters."""
    done = _flags(chunk, chunk.layout.done)
    return np.asarray(~done | (_endings(chunk, done) == Ending.TRUNCATED))


def _ids(chunk: Chunk, name: str) -> Array:
    ids = chunk.columns[name]
    if ids.dtype.kind in "biuf" or ids.size != len(ids):
        return read_scalars(chunk, name, lambda row: place(chunk, row)).values
    for row, value in enumerate(ids.ravel().tolist()):
        if not isinstance(value, str | bytes | int) or value in ("", "nan", "NaN"):
            raise ConfigError(f"{place(chunk, row)}, column {name!r}: {value!r} names no episode.")
    return ids.ravel()


def _endings(chunk: Chunk, done: Array) -> Array:
    """For each row, how its episode ended if no row follows it."""
    layout = chunk.layout
    if chunk.ending is not None:
        return np.full(len(chunk), chunk.ending)
    flagged = Ending.TERMINATED if layout.truncated else Ending.UNSTATED
    # Where true ends have a flag, an episode that stops without one was cut off.
    flags_ends = set(layout.done) - set(layout.truncated)
    return np.select(
        [
            _flags(chunk, layout.terminated),
            _flags(chunk, layout.truncated) | bool(layout.terminated),
            done,
        ],
        [Ending.TERMINATED, Ending.TRUNCATED, flagged],
        Ending.TRUNCATED if flags_ends else Ending.UNSTATED,
    )


def _flags(chunk: Chunk, names: tuple[str, ...]) -> Array:
    flags = np.zeros(len(chunk), bool)
    for name in names:
        field = read_scalars(chunk, name, lambda row: place(chunk, row))
        field.refuse((field.values != 0) & (field.values != 1), "is neither true nor false.")
        flags |= field.values == 1
    return flags

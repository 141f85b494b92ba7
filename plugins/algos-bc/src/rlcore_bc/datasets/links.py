"""A file's own next observations, which show where one row does not lead to the next."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.chunks import Chunk, damage_reported
from rlcore_bc.datasets.columns import Leaves
from rlcore_bc.datasets.fields import Field, read_field

_ROUNDING = 1e-5


def differ(a: Array, b: Array) -> Array:
    """For each row, by more than printing with six digits explains."""
    return np.asarray(~np.isclose(a, b, _ROUNDING, 0).all(axis=-1))


@dataclass(frozen=True)
class Links:
    """A chunk's observations and those that follow them, each as [rows, numbers]."""

    now: Array
    after: Array
    """Only the rows that are `known` hold anything."""
    known: Array
    fields: dict[str, Field]
    """Those rows, by leaf."""

    @property
    def jumps(self) -> Array:
        """For each row but the last, whether the next row is not what it led to."""
        return np.asarray(self.known[:-1] & differ(self.after[:-1], self.now[1:]))


def read_links(chunk: Chunk, parts: Leaves, known: Array, locate: Callable[[int], str]) -> Links:
    """`known` marks the rows that must have a next observation. There is at least one."""
    assert chunk.following is not None
    rows, names = np.flatnonzero(known), chunk.layout.following
    try:
        with damage_reported(chunk.scope):
            found = chunk.following(rows)
        for name in (x for own in parts.values() for x in own):
            if name not in found or found[name].size != chunk.columns[name][0].size * len(rows):
                raise ConfigError(
                    f"{chunk.scope}: {name!r} has no column of next observations of its own shape."
                )
        later = replace(chunk, columns={names.get(k, k): x for k, x in found.items()})
        fields = {
            path: read_field(later, [names.get(x, x) for x in own], lambda i: locate(int(rows[i])))
            for path, own in parts.items()
        }
    except ConfigError as error:
        raise ConfigError(
            f"{error} To take each next observation from the row below, set input_columns to "
            "{next_observation: null}."
        ) from None
    seen = [read_field(chunk, own, locate).values.reshape(len(chunk), -1) for own in parts.values()]
    now = np.hstack(seen)
    given = np.hstack([field.values.reshape(len(rows), -1) for field in fields.values()])
    after = np.zeros(now.shape, given.dtype)
    after[rows] = given
    return Links(now, after, known, fields)

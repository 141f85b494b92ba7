"""Several updates as one call of the backend."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlcore._base.nests import map_tensors
from rlcore._base.types import Array, Columns, Tensor
from rlcore._policy.part import Tensors
from rlcore._policy.update import Update
from rlcore.interfaces.backend import Backend

Prepared = tuple[Columns, int]
"""A batch's columns, and its valid steps."""
_MOST_UPDATES, _MOST_BYTES = 128, 2**22
"""In a longer round, the cost of the call is too small to matter."""
LONGEST_PERIOD = 4
"""A loop's body holds a whole period of updates, and a longer one is slow to compile."""


def in_rounds(batches: Iterable[Prepared]) -> Iterator[list[Prepared]]:
    """Runs of batches of one form. One that has no valid step makes no update, and stands alone."""
    group: list[Prepared] = []
    before, room = None, 0
    for columns, steps in batches:
        form = steps and [(key, x.shape, x.dtype) for key, x in columns.items()]
        if not form or form != before or len(group) >= room:
            yield from [group] if group else ()
            group, before = [], form
            room = min(_MOST_UPDATES, _MOST_BYTES // (sum(x.nbytes for x in columns.values()) or 1))
        group.append((columns, steps))
    yield from [group] if group else ()


def stacked(rows: Sequence[Mapping[str, Array]]) -> Columns:
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def cycle(update: Update, state: Tensors, inputs: Sequence[Any]) -> tuple[Tensors, Any]:
    """One `Update.period` of updates, from its start: the body of the loop."""
    changed: dict[str, Tensor] = {}
    outputs = []
    for made, given in enumerate(inputs):
        more, found = update.turn({**state, **changed}, given, made)
        changed |= more
        outputs.append(found)
    return changed, outputs


def plain_loop(
    update: Update, backend: Backend, device: Any, state: dict[str, Tensor], inputs: Any
) -> tuple[dict[str, Tensor], Any]:
    """What the backend's loop does, as plain calls."""
    changed: dict[str, Tensor] = {}
    rows = []
    for i in range(len(inputs[0][1])):
        given = map_tensors(lambda x: backend.tensor(x[i], device), inputs)  # noqa: B023
        made, outputs = cycle(update, state | changed, given)
        changed |= made
        rows.append(map_tensors(backend.array, outputs))
    phases = (zip(*phase, strict=True) for phase in zip(*rows, strict=True))
    return changed, [[np.array(metrics), stacked(samples)] for metrics, samples in phases]

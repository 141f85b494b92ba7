"""Fragments from episodes that advance at any pace.

A run is some consecutive rows of one episode. One of T steps fills a sequence. Shorter ones are
laid end to end and folded into sequences of T rows, so the row after a valid one is always its own
next observation, and the width of a fragment varies.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from rlcore.api import Array, Columns, Spaces, info_value
from rlcore_deploy.protocol.episodes import Row

MASK = "obs/action_mask"
Run = tuple[int, list[Row]]
"""An episode's number, and two rows or more."""
_Cell = tuple[int, Row, Row | None]
"""The number, a row, and the row with its outcome if it is valid."""


def _sequences(runs: Sequence[Run], length: int, chunk: int) -> Iterator[list[_Cell]]:
    """Each has `length` + 1 rows. A memory is stored every `chunk` rows."""
    cells: list[_Cell] = []
    # The sort is stable and an episode's short run is its last, so its steps stay in order.
    for number, rows in sorted(runs, key=lambda run: len(run[1]) <= length):
        if cells and not rows[0].is_first:  # It must begin where a memory is stored.
            cells += cells[-1:] * min(-len(cells) % chunk, length - len(cells))
        cells += ((number, *pair) for pair in zip(rows, [*rows[1:], None], strict=True))
        while len(cells) > length:
            yield cells[: length + 1]
            cells = cells[length:] if cells[length][2] or len(cells) > length + 1 else []
    if cells:
        yield cells + cells[-1:] * (length + 1 - len(cells))


def fragment(
    runs: Sequence[Run],
    spaces: Spaces,
    length: int,
    max_seq_len: int,
    extra: Iterable[str],
    has_masks: bool,
) -> Columns:
    """`extra` names the columns that add-ons need."""
    some = runs[0][1][0]
    sequences = list(_sequences(runs, length, max_seq_len if some.state else 1))
    by_time = list(zip(*sequences, strict=True))

    def column(values: Any, dtype: Any = None) -> Array:
        array = np.array(values, dtype)
        return array.reshape(-1, len(sequences), *array.shape[1:])

    cells = [cell for row in by_time for cell in row]
    rows, steps = [row for _, row, _ in cells], cells[: -len(sequences)]
    outcomes = [after for _, _, after in steps]
    is_beside = not spaces.observations.has_mask
    keys = [key for key in some.inputs if key != MASK or not is_beside]
    columns = {key: column([row.inputs[key] for row in rows]) for key in keys}
    if has_masks and is_beside:
        free = np.ones(spaces.actions.num_logits, np.float32)
        columns[MASK] = column([row.inputs.get(MASK, free) for row in rows])
    for i in range(len(some.state)):
        stored = [row.state[i] for line in by_time[::max_seq_len] for _, row, _ in line]
        columns[f"state/{i}"] = column(stored, np.float32)
    for name in extra:
        if name == "episode":
            columns[name] = column([number for number, _, _ in steps], np.int64)
        else:
            none = np.zeros_like(info_value(runs[0][1][1].info, name))
            values = [info_value(x.info, name) if x else none for x in outcomes]
            columns[name] = column(np.stack(values))
    rewards = column([x.reward if x else 0.0 for x in outcomes])
    return columns | {
        "episode_start": column([row.is_first for row in rows]),
        "actions": column([row.action for _, row, _ in steps], spaces.actions.dtype),
        "action_logp": column([row.logp for _, row, _ in steps], np.float32),
        "rewards": spaces.clip_rewards(rewards).astype(np.float32),
        "terminated": column([bool(x and x.terminated) for x in outcomes]),
        "truncated": column([bool(x and x.truncated) for x in outcomes]),
        "valid": column([x is not None for x in outcomes]),
    }

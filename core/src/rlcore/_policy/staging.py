"""Make a batch ready for the learner, and split it over the devices."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlcore._base.types import Array, Columns
from rlcore._data.fragments import as_floats, unpack
from rlcore._policy.architecture import Architecture
from rlcore._policy.loss_inputs import SHARE
from rlcore.interfaces.policy import StagedBatch

_REFRESH_ROWS = 64
"""Observations that batch normalisation sees after each update."""


def prepared(
    architecture: Architecture, batch: Mapping[str, Array], rng: np.random.Generator
) -> tuple[Columns, int]:
    """The columns that the losses read, and the count of valid steps."""
    algorithm, settings = architecture.algorithm, architecture.settings
    columns = unpack(batch)
    if algorithm.prepare_batch:
        columns = algorithm.prepare_batch(columns, settings)
    columns = as_floats(columns)
    valid = columns["valid"]
    steps = int(np.count_nonzero(valid))
    columns[SHARE] = valid * np.float32(1 / max(steps, 1))
    for name, shape in algorithm.noise(settings, architecture.spaces).items():
        if name not in columns:
            columns[name] = rng.standard_normal((*valid.shape, *shape), np.float32)
    return architecture.with_noise(columns, valid.shape, rng), steps


def staged(
    architecture: Architecture, devices: Sequence[Any], columns: Columns, steps: int
) -> StagedBatch:
    # Whole sequences go to each device, and a device with none sits out.
    width = columns["valid"].shape[1]
    count = min(len(devices), width)
    shards = [columns]
    if count > 1:
        parts = [slice(width * i // count, width * (i + 1) // count) for i in range(count)]
        # Contiguous, or an upload would first gather them into memory that is not pinned.
        shards = [
            {key: np.ascontiguousarray(x[:, part]) for key, x in columns.items()} for part in parts
        ]
    stage = architecture.backend.stage
    sample = _sample(architecture, columns) if architecture.refreshed and steps else {}
    return StagedBatch(
        [stage(shard, device) for shard, device in zip(shards, devices, strict=False)],
        steps,
        stage(sample, devices[0]) if sample else {},
    )


def _sample(architecture: Architecture, columns: Columns) -> Columns:
    """Valid observations from all over the batch: always as many, so that nothing is retraced."""
    rows, places = np.nonzero(columns["valid"])
    count = max(min(columns["valid"].size, _REFRESH_ROWS), 2)
    picks = np.linspace(0, len(rows) - 1, count).astype(np.intp)
    keys = architecture.spaces.observations.keys
    return {key: columns[key][rows[picks], places[picks]] for key in keys}

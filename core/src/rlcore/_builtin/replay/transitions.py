"""What replay keeps of a fragment: its valid steps, each with the observation it leads to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore._builtin.replay.images import Images

_IMAGE_PREFIX = "image:"


@dataclass(frozen=True)
class Transitions:
    """N steps in their order of arrival. Every column is `[N, rows, ...]`.

    An observation column has two rows, the observation and the one to bootstrap from. Any other
    column has one. Or they are N windows, which have more rows and a `valid` of their own.
    """

    columns: dict[str, NDArray[Any]]
    images: dict[str, Images]
    priorities: NDArray[Any] | None = None  # [N]

    @classmethod
    def of(cls, fragment: Mapping[str, NDArray[Any]], *, compress: bool = False) -> Transitions:
        """Take the valid steps of a fragment.

        Two optional columns steer this: `n_steps` says how many rows later the observation to
        bootstrap from is (1 without it), and `priorities` gives first priorities. With a
        column `episode` of numbers, a `ReplayBuffer` can follow each step to the later ones.
        """
        valid = fragment["valid"]
        steps, width = valid.shape
        now = np.flatnonzero(valid)
        if "episode" in fragment:  # An episode may go on at the top of the next sequence.
            now = now[np.argsort(now % width, kind="stable")]
        ahead = fragment["n_steps"].reshape(-1)[now] if "n_steps" in fragment else 1
        pairs = np.stack([now, now + np.asarray(ahead, np.int64) * width], axis=1)

        columns, images, priorities = {}, {}, None
        for name, column in fragment.items():
            if name in ("valid", "n_steps"):
                continue
            if column.shape[:2] not in ((steps, width), (steps + 1, width)):
                raise ValueError(
                    f"Replay cannot keep the column {name!r} of shape {column.shape}: a column "
                    f"must start with [{steps}, {width}] or [{steps + 1}, {width}]."
                )
            flat = column.reshape(-1, *column.shape[2:])
            if name == "priorities":
                priorities = flat[now]
            elif len(column) == steps:
                columns[name] = flat[now[:, None]]
            elif flat.ndim > 2:
                images[name] = Images.cut(flat, compress=compress)[pairs]
            else:
                columns[name] = flat[pairs]
        return cls(columns, images, priorities)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def span(self) -> int:
        """The most steps in one of them."""
        return self.columns["valid"].shape[1] if "valid" in self.columns else 1

    @property
    def steps(self) -> int:
        return int(self.columns["valid"].sum()) if "valid" in self.columns else len(self)

    def __getitem__(self, index: slice | NDArray[np.int64]) -> Transitions:
        return Transitions(
            {name: column[index] for name, column in self.columns.items()},
            {name: images[index] for name, images in self.images.items()},
            None if self.priorities is None else self.priorities[index],
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """A flat dict of plain arrays, for a checkpoint."""
        arrays = dict(self.columns)
        for name, images in self.images.items():
            for part, array in images.to_arrays().items():
                arrays[f"{_IMAGE_PREFIX}{name}:{part}"] = array
        if self.priorities is not None:
            arrays["priorities"] = self.priorities
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Transitions:
        columns: dict[str, NDArray[Any]] = {}
        parts: dict[str, dict[str, NDArray[Any]]] = {}
        for key, array in arrays.items():
            if key.startswith(_IMAGE_PREFIX):
                name, _, part = key.removeprefix(_IMAGE_PREFIX).rpartition(":")
                parts.setdefault(name, {})[part] = array
            else:
                columns[key] = array
        priorities = columns.pop("priorities", None)
        return cls(columns, {name: Images.from_arrays(p) for name, p in parts.items()}, priorities)

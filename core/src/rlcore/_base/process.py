"""Seeded global random generators, for environments that draw from `random` or `np.random`."""

import random
from typing import Any

import numpy as np


class GlobalStreams:
    """Inside the context the global generators are this object's. Outside, they are untouched."""

    def __init__(self, seed: int) -> None:
        self._held: tuple[Any, Any] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed % 2**32).get_state(),
        )

    def __enter__(self) -> None:
        (plain, numpy), self._held = self._held, (random.getstate(), np.random.get_state())  # noqa: NPY002
        random.setstate(plain)
        np.random.set_state(numpy)  # noqa: NPY002

    def __exit__(self, *_: object) -> None:
        self.__enter__()

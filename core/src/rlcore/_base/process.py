"""Change for a while what the whole process shares, and put it back."""

import os
import random
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class GlobalStreams:
    """Inside the context `random` and `np.random` are this object's, for users' environments."""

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


@contextmanager
def variable(name: str, value: str | None) -> Iterator[None]:
    before = os.environ.pop(name, None)
    if value is not None:
        os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)
        if before is not None:
            os.environ[name] = before


@contextmanager
def handling(numbers: Iterable[int], handler: Any = None) -> Iterator[None]:
    """Give these signals a `handler`, if there is one, and afterwards the ones that they had."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in numbers if is_main}
    try:
        for number in before if handler else ():
            signal.signal(number, handler)
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)

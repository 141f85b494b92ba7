"""The keys of `Dict` spaces that are not plain data, in a form that outlives their class."""

import dataclasses
from enum import Enum
from typing import Any

import numpy as np


def is_plain(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(is_plain, key))
    return key is None or type(key) in (str, int, float, bool, bytes) or isinstance(key, np.number)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SavedKey:
    """Stands for a key such as an Enum's member: either finds the other's entry in a dict."""

    kind: str
    text: str
    twin: Any
    """A plain value with the key's hash."""

    @classmethod
    def of(cls, key: Any) -> "SavedKey | None":
        """None if nothing can stand for it."""
        if isinstance(key, cls):
            return key
        twins: list[Any] = [key.name, key.value] if isinstance(key, Enum) else []
        if isinstance(key, str):
            twins.append(str.__str__(key))
        twins += [int(key)] if isinstance(key, int) else []
        twins += [tuple(key)] if isinstance(key, tuple) else []
        if dataclasses.is_dataclass(key) and not isinstance(key, type):
            twins.append(dataclasses.astuple(key))
        found = [x for x in twins if is_plain(x) and hash(x) == hash(key)]
        return cls(type(key).__name__, str(key), found[0]) if found else None

    def __hash__(self) -> int:
        return hash(self.twin)

    def __eq__(self, other: object) -> bool:
        if is_plain(other):
            return bool(other == self.twin)
        saved = SavedKey.of(other)
        return saved is not None and (saved.kind, saved.twin) == (self.kind, self.twin)

    def __repr__(self) -> str:
        return self.text

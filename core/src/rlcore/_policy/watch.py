"""Notice when the Python values that a function reads have changed.

A backend that traces or records a loss no longer runs its Python, so it would miss a counter, a
flag that a callback sets, or a running mean. The walk starts at the function, and follows its
closure, its object, and the globals and attributes that its code names. It reads no library's code.
"""

import dis
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from operator import is_
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rlcore._base.nests import ABSENT
from rlcore._settings.section import Section

_FRAMEWORKS = {"torch", "tensorflow", "keras", "jax", "jaxlib", "flax"}
_LIBRARIES = sys.stdlib_module_names | _FRAMEWORKS
_LIBRARIES |= {"rlcore", "numpy", "scipy", "gymnasium", "pydantic", "ray"}
_RESTLESS = ("time", "datetime", "random", "_random", "secrets", "numpy.random")
"""What comes from these modules gives another answer each time."""
_FIXED = (type(None), bool, int, float, str, bytes, np.generic, type(np.sum), Section)
_MOST_VALUES, _MOST_BYTES = 2000, 2**20
"""Comparing more at every update would cost what compiling saves."""


class UnwatchableError(Exception):
    """The function reads something whose changes cannot be seen."""


def _module(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    is_named = isinstance(value, type | FunctionType | BuiltinMethodType)
    return str((value if is_named else type(value)).__module__)


def _names(code: CodeType) -> Iterator[str]:
    """Text counts too, as in `getattr(self, "calls")`."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant


def _only_appended(code: CodeType) -> set[str]:
    """Variables that are a log: what is in them cannot reach the function's result."""
    steps = pairwise(dis.get_instructions(code)) if "append" in code.co_names else ()
    uses = [(x.argval, y.argval == "append") for x, y in steps if isinstance(x.argval, str)]
    inner = [name for x in code.co_consts if isinstance(x, CodeType) for name in _names(x)]
    read = {*inner, *(name for name, appends in uses if not appends)}
    return {name for name, _ in uses} - read


def _items(holder: Any) -> list[Any]:
    if isinstance(holder, dict):
        return [*holder, *holder.values()]
    if isinstance(holder, CellType):
        with suppress(ValueError):
            return [holder.cell_contents]
        return []
    return list(holder)


def _holds(holder: Any, before: list[Any]) -> bool:
    return len(now := _items(holder)) == len(before) and all(map(is_, now, before))


def _slots(value: Any) -> list[str]:
    return [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]


class Watch:
    def __init__(self, functions: Iterable[Any]) -> None:
        self.reaches_tensors = False
        """Whether it holds a framework's objects, whose changes this does not see."""
        self._seen: dict[int, Any] = {}
        self._names: set[str] = set()
        self._classes: dict[int, type] = {}
        self._holders: list[tuple[Any, list[Any]]] = []
        self._entries: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self._attributes: list[tuple[Any, str, Any]] = []
        self._arrays: list[tuple[Any, bytes]] = []
        self._namespaces: list[Any] = []
        """Of which only the entries count that the code names."""
        waiting = list(functions)
        while waiting:
            while waiting:
                waiting += self._visit(waiting.pop())
                if len(self._seen) + len(waiting) > _MOST_VALUES:
                    raise UnwatchableError(f"reads more than {_MOST_VALUES:,} Python values")
            for space in self._namespaces:
                waiting += self._named(space, self._names & space.keys())
        # Most are functions' empty dicts, which one call can check together.
        self._empty = [x for x, items in self._holders if not items and type(x) is dict]
        self._others = [(x, items) for x, items in self._holders if items or type(x) is not dict]

    def is_unchanged(self) -> bool:
        return (
            all(space.get(name) is x for space, name, x in self._entries.values())
            and all(getattr(owner, name, ABSENT) is x for owner, name, x in self._attributes)
            and all(array.tobytes() == before for array, before in self._arrays)
            and not any(self._empty)
            and all(_holds(*pair) for pair in self._others)
        )

    def undo(self) -> None:
        """Put back what has changed."""
        for space, name, x in self._entries.values():
            if space.get(name) is not x:
                owner = self._classes.get(id(space))
                setattr(owner, name, x) if owner else space.update({name: x})
        for owner, name, x in self._attributes:
            if getattr(owner, name, ABSENT) is not x:
                delattr(owner, name) if x is ABSENT else setattr(owner, name, x)
        for array, data in self._arrays:
            if array.tobytes() != data:
                array.flat = np.frombuffer(data, array.dtype)
        for holder, items in self._holders:
            if isinstance(holder, CellType) and items:
                holder.cell_contents = items[0]
            elif not isinstance(holder, CellType) and not _holds(holder, items):
                half = len(items) // 2
                holder.clear()
                fill = getattr(holder, "extend", None) or holder.update
                fill(
                    dict(zip(items[:half], items[half:], strict=True))
                    if isinstance(holder, dict)
                    else items
                )

    def _named(self, space: Any, names: Iterable[str]) -> list[Any]:
        new = {(id(space), name): (space, name, space[name]) for name in names if name in space}
        found = [entry[2] for key, entry in new.items() if key not in self._entries]
        self._entries |= new
        return found

    def _visit(self, value: Any) -> list[Any]:
        """Watch one value, and return those that it leads to."""
        if isinstance(value, _FIXED) or id(value) in self._seen:
            return []
        self._seen[id(value)] = value
        module = _module(value)
        is_library = module.partition(".")[0] in _LIBRARIES
        is_restless = f"{module}.".startswith(tuple(f"{name}." for name in _RESTLESS))
        if is_restless or (isinstance(value, Iterator) and not hasattr(value, "write")):
            raise UnwatchableError("reads a clock, an iterator or random numbers")
        if isinstance(value, np.ndarray):
            if value.nbytes > _MOST_BYTES:
                raise UnwatchableError(f"reads an array of over {_MOST_BYTES >> 20} MiB")
            self._arrays.append((value, value.tobytes()))
            return []
        if isinstance(value, dict | list | set | deque | CellType):
            self._holders.append((value, _items(value)))
            return _items(value)
        if isinstance(value, tuple | frozenset):
            return list(value)
        if isinstance(value, partial):
            return [value.func, value.args, *value.keywords.values()]
        if isinstance(value, MethodType | BuiltinMethodType):
            return [value.__self__, getattr(value, "__func__", None)]
        if isinstance(value, property | staticmethod | classmethod):
            return [getattr(value, "fget", None), getattr(value, "__func__", None)]
        if isinstance(value, FunctionType):
            # A decorator takes the name and module of what it wraps, but keeps its own globals.
            if str(value.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES:
                return [getattr(value, "__wrapped__", None)]
            code, logs = value.__code__, _only_appended(value.__code__)
            self._names.update(names := set(_names(code)))
            cells = zip(code.co_freevars, value.__closure__ or (), strict=True)
            found = self._named(value.__globals__, names - logs)
            found += [cell for name, cell in cells if name not in logs]
            return [*found, value.__defaults__, value.__kwdefaults__, vars(value)]
        if isinstance(value, type):
            if is_library:
                return []
            self._namespaces.append(space := vars(value))
            self._classes[id(space)] = value
            methods = [x for x in vars(value).values() if isinstance(x, FunctionType)]
            return [*value.__bases__, *(x for x in methods if x.__name__ != "__init__")]
        own = getattr(value, "__dict__", {})
        self.reaches_tensors |= type(value).__module__.partition(".")[0] in _FRAMEWORKS
        if isinstance(value, ModuleType) or (is_library and not callable(value)):
            self._namespaces.append(own)
            return []
        slots = [(value, x, getattr(value, x, ABSENT)) for x in _slots(value) if x[:2] != "__"]
        self._attributes += slots
        return [type(value), own, *(x for *_, x in slots)]

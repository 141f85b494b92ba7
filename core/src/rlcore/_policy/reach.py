"""The Python values that a function can reach: its closure, its object and the globals it names.

A backend that traces or records a loss no longer runs its Python, so it would miss a counter or a
flag that a callback sets. This only reads, and follows no library's code.
"""

import gc
import pickle
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rlcore._data.ops import Ops
from rlcore._settings.section import Section

_PURE = {"rlcore", "numpy", "math", "operator", "_operator", "typing", "collections", "builtins"}
_LIBRARIES = sys.stdlib_module_names | _PURE | {"scipy", "gymnasium", "pydantic", "ray"}
_LIBRARIES |= {"torch", "tensorflow", "keras", "jax", "jaxlib", "flax"}
_HOLDERS = (dict, list, set, deque, CellType, MethodType)
_PLAIN = (type(None), bool, int, float, str, bytes, slice, range, np.generic)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _module(value: Any) -> str:
    if isinstance(value, FunctionType):  # A decorator takes the `__module__` of what it wraps.
        return str(value.__globals__.get("__name__"))
    if isinstance(value, ModuleType):
        return value.__name__
    return str(getattr(value, "__module__", None) or type(value).__module__)


class Reach:
    def __init__(self, function: Any) -> None:
        self.values: list[str] = []
        """Equal for as long as nothing that can be seen has changed."""
        self.is_closed = True
        """It reaches only code and constants: no closure, object, clock or other library."""
        waiting, seen = [function], {}
        while waiting:
            value = waiting.pop()
            if isinstance(value, _PLAIN):
                self.values.append(repr(value))
            elif id(value) not in seen and not isinstance(value, Section | Ops):
                seen[id(value)] = value
                waiting += self._behind(value)

    def _behind(self, value: Any) -> Iterable[Any]:
        if isinstance(value, tuple | frozenset):
            return value
        if isinstance(value, partial):
            return [value.func, value.args, *value.keywords.values()]
        if isinstance(value, property | staticmethod | classmethod):
            return [getattr(value, name, None) for name in ("fget", "__func__")]
        if isinstance(value, np.ndarray):
            return [zlib.crc32(value.tobytes())]
        if is_dataclass(type(value)) and value.__dataclass_params__.frozen:
            return [type(value), *(getattr(value, x.name, None) for x in fields(value))]
        module = _module(value)
        package = module.partition(".")[0]
        if isinstance(value, FunctionType) and package not in _LIBRARIES:
            names = sorted(set(_names(value.__code__)))
            self.is_closed &= "random" not in names
            named = (value.__globals__.get(name) for name in names)
            own = (value.__kwdefaults__ or {}) | vars(value)
            return [
                id(value.__code__),
                *named,
                value.__closure__,
                value.__defaults__,
                *own.values(),
            ]
        if isinstance(value, type) and package not in _LIBRARIES:
            kept = (x for name, x in vars(value).items() if not name.startswith(("__", "_abc_")))
            return [value.__bases__, vars(value).get("__call__"), *kept]
        if isinstance(value, FunctionType | type | ModuleType | np.ufunc):
            self.is_closed &= package in _PURE and "random" not in module
            return [getattr(value, "__wrapped__", None) if callable(value) else None]
        self.is_closed = False
        if package not in _LIBRARIES or isinstance(value, _HOLDERS):
            return [getattr(value, "__dict__", None), *gc.get_referents(value)]
        with suppress(Exception):  # What cannot be pickled cannot be seen.
            return [zlib.crc32(pickle.dumps(value))]
        return ()

"""Pickle users' code so that another process can load it, even where their files are not."""

import os
import pickle
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._plugins import host


def _modules_of(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.partition(":")[0]
    elif isinstance(value, partial):
        for part in (value.func, *filter(callable, value.args)):
            yield from _modules_of(part)
    elif isinstance(value, dict):
        for item in value.values():
            yield from _modules_of(item)
    elif isinstance(value, types.FunctionType):
        yield value.__module__
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        for item in used:
            if isinstance(item, type | types.FunctionType):
                yield item.__module__
    else:
        kind = value if isinstance(value, type) else type(value)
        yield from (parent.__module__ for parent in kind.__mro__)


def _needs_carrying(name: str, same_files: bool) -> bool:
    """Whether a module is the user's own, and the other process could not import it."""
    top = name.partition(".")[0]
    plugins = {plugin.module.partition(".")[0] for plugin in host.installed_plugins()}
    file = getattr(sys.modules.get(name), "__file__", None)
    if not file or name == "__main__" or top in plugins or top in sys.stdlib_module_names:
        return False
    if {"site-packages", "dist-packages"} & set(Path(file).parts):
        return False
    if same_files:
        spec = PathFinder.find_spec(top)
        return spec is None or spec.origin is None
    return True


@contextmanager
def carrying(pickler: Any, code: Iterable[Any], same_files: bool) -> Iterator[None]:
    """Have a cloudpickle module pickle the users' modules behind `code` by value.

    With `same_files`, the other process can import whatever this one can.
    """
    names = {name for value in code for name in _modules_of(value)}
    names -= pickler.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if _needs_carrying(name, same_files)]
    for module in modules:
        pickler.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            with suppress(ValueError):
                pickler.unregister_pickle_by_value(module)


def ship(pickler: Any, value: Any, code: Iterable[Any], same_files: bool) -> bytes:
    try:
        with carrying(pickler, code, same_files):
            data: bytes = pickler.dumps(value)
    except Exception as error:
        raise ConfigError(
            f"The environment, model, callbacks or settings cannot be sent to another process: "
            f"{error}. Make what cannot be pickled inside the environment. Or stay in one process: "
            "num_workers 0, vectorization_mode sync, and to evaluate num_envs_per_worker above 1."
        ) from error
    return data


def import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


def call_shipped(data: bytes, *args: Any) -> Any:
    """Call a shipped function. It is unpickled only now."""
    return pickle.loads(data)(*args)

"""Objects named as "module:Name"."""

import importlib
import os
import sys
from enum import Enum
from functools import reduce
from importlib.util import find_spec
from typing import Any

from rlcore._base.errors import ConfigError, suggest

OLD_MODULES = {
    "rlcore._errors": "rlcore",
    "rlcore._sampling.callbacks": "rlcore",
    "rlcore._exploration.stochastic": "rlcore.api",
    "rlcore._exploration.value_based": "rlcore.api",
    "rlcore._maths.distributions": "rlcore.api",
    "rlcore.testing._envs": "rlcore.testing",
}
"""Private paths that stored runs name, and the public modules that have those objects."""


def current(reference: str) -> str:
    module, colon, name = reference.partition(":")
    return OLD_MODULES.get(module, module) + colon + name


def name_of(value: Any) -> str:
    """A class's or function's "module:Name", which for our own is the public one."""
    module, name = value.__module__, value.__qualname__
    for facade in dict.fromkeys(OLD_MODULES.values()) if module.startswith("rlcore.") else ():
        if getattr(importlib.import_module(facade), name, None) is value:
            module = facade
    return f"{module}:{name}"


def _is_installed(package: str) -> bool:
    spec = find_spec(package)
    return spec is not None and spec.origin is not None  # A namespace may go on in the folder.


def load_reference(reference: str) -> Any:
    """Import the object. The current folder is searched too, last, so that it shadows nothing."""
    module_name, _, name = current(reference).partition(":")
    module_name = module_name.removesuffix(".py")
    if not all(part.isidentifier() for part in module_name.split(".")):
        raise ConfigError(
            f"{reference!r} is not of the form 'module:Name'. Name the module with dots, as seen "
            "from the current folder: 'envs.maze:Maze' is the class Maze in envs/maze.py."
        )
    # An installed module must not bring in the folder, which may be someone else's download.
    package = module_name.partition(".")[0]
    if package not in sys.modules and os.getcwd() not in sys.path and not _is_installed(package):
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(
            f"Cannot load {reference!r}: no module {module_name!r} is installed or in the current "
            "folder."
        ) from None
    try:
        return reduce(getattr, name.split("."), module) if name else module
    except AttributeError:
        raise ConfigError(
            f"Cannot load {reference!r}: {module_name} has no {name!r}.{suggest(name, dir(module))}"
        ) from None


def reference_to(value: Any) -> str | None:
    """The "module:Name" that loads `value` again, if there is one."""
    if isinstance(value, Enum):
        owner = reference_to(type(value))
        return f"{owner}.{value.name}" if owner and value.name in type(value).__members__ else None
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str):
        return None
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return name_of(value) if found is value else None

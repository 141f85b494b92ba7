"""Package exports that are imported on first use, so that start-up stays short."""

import ast
import importlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def lazy_exports(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` for `package`.

    `modules` maps each name to the module that defines it, which may be relative to `package`.
    """

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(modules[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return get


def facade(name: str, file: str) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__all__`, `__getattr__` and `__dir__`, for what the stub beside it imports."""
    stub = ast.parse(Path(file).with_suffix(".pyi").read_bytes())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: str(node.module) for node in imports for alias in node.names}
    listed = lambda: sorted({*vars(sys.modules[name]), *modules})  # noqa: E731
    return sorted(modules), lazy_exports(name, modules), listed

"""Names that a script or notebook adds. They reach every worker."""

from collections.abc import Callable
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._config.dialects import dialects
from rlcore._plugins import host
from rlcore.interfaces.algorithm import Algorithm


def register_env(name: str, creator: Callable[..., Any]) -> None:
    """Make `env=name` call `creator`."""
    if not callable(creator):
        raise ConfigError(f"register_env takes a class or a function, not {creator!r}.")
    host.register("environment", name, creator)


def register_part(name: str, part: Callable[..., Any]) -> None:
    """Make a network part known by a name, as in `model.memory=name`."""
    if not callable(part):
        raise ConfigError(f"register_part takes a class, not {part!r}.")
    host.register("part", name, part)


def register_algorithm(algorithm: Algorithm) -> None:
    """Make an algorithm known by its name, as `restore` and `load_policy` need."""
    algorithm = find_algorithm(algorithm)
    host.register("algorithm", algorithm.name, algorithm)


def find_algorithm(algorithm: Any) -> Algorithm:
    """The record behind a name or a trainer class."""
    found = algorithm
    if isinstance(name := algorithm, str):
        for dialect in () if host.find("algorithm", name) else dialects():
            name = dialect.algorithms.get(name.upper(), name)
        found = host.require("algorithm", name).load()
    found = getattr(found, "algorithm", found)
    if not isinstance(found, Algorithm):
        raise ConfigError(f"{algorithm!r} is not an algorithm: it is {found!r}.")
    return found


class ModelCatalog:
    """The names of custom models."""

    @staticmethod
    def register_custom_model(name: str, model: Callable[..., Any]) -> None:
        """Make `model.custom_model=name` build `model`."""
        if not callable(model):
            raise ConfigError(f"register_custom_model takes a class, not {model!r}.")
        host.register("model", name, model)

"""Find the environment behind a Gymnasium id."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import Any, cast

from gymnasium.envs.registration import EnvSpec, find_highest_version, registry

from rlcore._base.errors import ConfigError, suggest
from rlcore._plugins import host
from rlcore._plugins.references import load_reference


@dataclass(frozen=True)
class EnvFamily:
    """Offer it through `rlcore_environments` under a pattern of ids, such as "MiniGrid-*"."""

    registers: str
    """The module whose import registers the ids, or the "module:function" that does."""
    package: str
    """What to install."""
    hint: str = ""
    """How, where `pip install <package>` is not the way."""

    def register(self, name: str) -> None:
        if find_spec(self.registers.partition(":")[0].partition(".")[0]) is None:
            hint = self.hint or f" Add it: pip install {self.package}"
            raise ConfigError(f"The environment {name} needs {self.package}.{hint}")
        found = load_reference(self.registers)
        if ":" in self.registers:
            found()


_OLD_ATARI = re.compile(r"(\w+)(NoFrameskip|Deterministic)-v([04])")


def check_old_env(name: str, env_config: Mapping[Any, Any]) -> None:
    """Refuse an id that was withdrawn. Warn where a file counts on RLlib's Atari wrappers."""
    spec = registry.get(name)
    if old := _OLD_ATARI.fullmatch(name):
        game, kind, version = old.groups()
        instead = f"ALE/{game}-v5"
        if version == "4":
            instead += " with env_config.repeat_action_probability 0"
        if spec is None and kind == "Deterministic":
            raise ConfigError(f"The environment {name} was withdrawn. Give {instead}.")
        if spec is None or str(spec.entry_point).startswith("ale_py"):
            warnings.warn(
                f"{name} gives raw frames, neither skipped nor stacked. For the standard "
                f"preprocessing, give {instead}.",
                stacklevel=2,
            )
    elif name.startswith("ALE/") and env_config.get("frameskip") == 1:
        warnings.warn(
            f"With env_config.frameskip 1, {name} acts on every frame: unlike RLlib, rlcore adds "
            "no skip of its own. Remove it for the standard skip of 4.",
            stacklevel=2,
        )
    elif spec and getattr(spec.entry_point, "__name__", "") == "_raise_mujoco_py_error":
        latest = find_highest_version(spec.namespace, spec.name)
        raise ConfigError(f"The environment {name} was withdrawn. Give {spec.name}-v{latest}.")


def _versions(name: str) -> list[EnvSpec]:
    return [x for x in registry.values() if name in (x.id, x.id.rpartition("-v")[0])]


def find_env_spec(name: str) -> EnvSpec | Callable[..., Any]:
    if host.plugin_hint("environment", ours := f"{name.partition('/')[0]}/*"):
        host.require("environment", ours, f"The environment {name}")
    for pattern in host.names("environment"):
        if "*" in pattern and fnmatchcase(name, pattern) and not _versions(name):
            family = host.require("environment", pattern).load()
            if not isinstance(family, EnvFamily):
                return cast(Callable[..., Any], family(name))
            with warnings.catch_warnings(action="ignore"):  # Of ids that are there already.
                family.register(name)
    if name in registry:
        return registry[name]
    if versions := _versions(name):
        latest = max(versions, key=lambda spec: spec.version or 0)
        warnings.warn(f"Using {latest.id} for the environment {name}.", stacklevel=2)
        return latest
    if host.plugin_hint("environment", name):
        host.require("environment", name, f"The environment {name}")
    offered = [each for each in host.names("environment") if "*" not in each]
    raise ConfigError(
        f"Unknown environment {name!r}.{suggest(name, [*registry, *offered])} "
        "Give a Gymnasium id, a name from rlcore.register_env, or 'module:Name', as in "
        "maze:Maze for the class Maze in maze.py."
    )

"""Environment ids from before Gymnasium, which older settings files give."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

from gymnasium.envs.registration import find_highest_version, registry

from rlcore._errors import ConfigError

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

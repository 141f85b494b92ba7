"""An experiment as settings files, presets and flags describe it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlcore._base.errors import ConfigError, suggest
from rlcore._base.nests import get_dotted, set_dotted
from rlcore._config.files import parse_yaml, read_mapping
from rlcore._config.names import find_algorithm
from rlcore.interfaces.algorithm import Algorithm

_WRAPPER_KEYS = {"run", "stop", "config"}
_FREE_GROUPS = {"env_config", "model", "optimizer", "exploration", "exploration_config"}
_FREE_GROUPS |= {"env_schedule", "trackers"}


@dataclass(frozen=True)
class Experiment:
    run: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    stop: dict[str, Any] = field(default_factory=dict)


def read_experiment(path: str | os.PathLike[str], name: str | None = None) -> Experiment:
    """Read plain settings, or `{run, env, stop, config}`, bare or under an experiment's name."""
    content = _chosen(read_mapping(path), name, path)
    run, stop, config = (content.pop(key, None) for key in ("run", "stop", "config"))
    for key, value, kind in (("run", run, str), ("stop", stop, dict), ("config", config, dict)):
        if value is not None and not isinstance(value, kind):
            expected = "an algorithm's name" if kind is str else "keys with values"
            raise ConfigError(f"{path}: {key} must hold {expected}, not {value!r}.")
    config = config or {}
    for key, value in content.items():
        if config.get(key) is None:
            config[key] = value
        elif config[key] != value:
            raise ConfigError(f"{path}: the key {key!r} is given twice, in config and beside it.")
    return Experiment(run, config, stop or {})


def _chosen(content: dict[str, Any], name: str | None, path: object) -> dict[str, Any]:
    """The experiment of that name, the only one, or the whole content where none has a name."""
    named = {
        str(key): value
        for key, value in content.items()
        if key not in _WRAPPER_KEYS | _FREE_GROUPS
        and isinstance(value, dict)
        and value.keys() & (_WRAPPER_KEYS | {"env"})
    }
    listed = ", ".join(named) or "none with a name"
    if name is not None:
        if name not in named:
            hint = suggest(name, named)
            raise ConfigError(f"{path} has no experiment {name!r}.{hint} It holds: {listed}.")
        return named[name]
    if len(named) > 1:
        raise ConfigError(
            f"{path} holds several experiments ({listed}). Choose one with --experiment NAME."
        )
    return next(iter(named.values())) if named and len(content) == 1 else content


def preset_files(algorithm: Algorithm) -> dict[str, Path]:
    files = algorithm.presets.glob("*.yaml") if algorithm.presets else ()
    return {file.stem: file for file in sorted(files)}


def read_preset(algorithm: Algorithm | str, name: str) -> Experiment:
    """One of an algorithm's presets, by name."""
    algorithm = find_algorithm(algorithm)
    files = preset_files(algorithm)
    if name.lower() not in files:
        raise ConfigError(
            f"{algorithm.name} has no preset {name!r}.{suggest(name, files)} "
            f"Its presets: {', '.join(files) or 'none'}."
        )
    return read_experiment(files[name.lower()])


def parse_assignments(flag: str, assignments: Iterable[str], *, nest: bool) -> dict[str, Any]:
    """Read `KEY=VALUE` flags, whose values are YAML. With `nest`, dots in a key make groups."""
    parsed: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise ConfigError(f"{flag} takes KEY=VALUE, not {assignment!r}.")
        value = parse_yaml(text, f"{flag} {assignment}")
        if (get_dotted(parsed, key, value) if nest else parsed.get(key, value)) != value:
            raise ConfigError(f"{flag}: the key {key!r} is given twice.")
        if nest:
            set_dotted(parsed, key, value)
        else:
            parsed[key] = value
    return parsed

"""Bring one layer of given settings into its main spellings."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._base.nests import ABSENT, get_dotted, rebuilt, remove_dotted, set_dotted
from rlcore._config.dialects import dialects
from rlcore._config.yaml_nodes import BareWord
from rlcore._settings.base import Settings
from rlcore._settings.section import admits, plain_copy


def declared_spellings(schema: type[Settings]) -> dict[str, str]:
    return {
        other: key
        for parent in reversed(schema.__mro__)
        for other, key in vars(parent).get("spellings", {}).items()
    }


def all_spellings(schema: type[Settings]) -> dict[str, str]:
    """The declared ones, and the dialects' for the settings that the algorithm has."""
    own = _own_keys(schema)
    pairs = (pair for dialect in dialects() for pair in dialect.spellings.items())
    renamed = {old: key for old, key in pairs if key in own and not _is_own(old, own)}
    return renamed | declared_spellings(schema)


def _own_keys(schema: type[Settings]) -> set[str]:
    return {key for key, _, _ in schema.walk()}


def _is_own(key: str, own: set[str]) -> bool:
    """Whether it is a setting, a group of settings, or an entry in a setting's dict."""
    return any(f"{key}.".startswith(f"{x}.") or x.startswith(f"{key}.") for x in own)


def idle_keys(schema: type[Settings], layer: Mapping[str, Any]) -> Iterator[str]:
    """The dialects' keys whose values ask for just what rlcore does anyway."""
    own, declared = _own_keys(schema), declared_spellings(schema)
    for dialect in dialects():
        for key in dialect.advice:
            value = get_dotted(layer, key, ABSENT)
            is_foreign = value is not ABSENT and key not in declared and not _is_own(key, own)
            if is_foreign and dialect.is_idle(key, value, own):
                yield key


def _by_name(trackers: Any) -> Any:
    """A name, a list of names, or options by name, as the last of these."""
    found: dict[str, Any] = {}
    for entry in trackers if isinstance(trackers, list | tuple) else [trackers]:
        if not isinstance(entry, str | dict):
            return trackers
        found |= {entry: {}} if isinstance(entry, str) else entry
    return {name: {} if x in (None, True) else x for name, x in found.items()}


def _words_read(schema: type[Settings], value: Any, key: str = "") -> Any:
    """YAML's bare yes, no, on and off are switches or text, as the settings that hold them are."""
    if type(value) in (dict, list):
        step = ".{}" if type(value) is dict else ""
        return rebuilt(value, lambda name, x: _words_read(schema, x, key + step.format(name)))
    if not isinstance(value, BareWord):
        return value
    fields = {name: field for name, field, _ in schema.walk()}
    fields |= {other: fields[x] for other, x in all_spellings(schema).items() if x in fields}
    # A policy has settings as a run has, and a tracker's name is a switch.
    own = re.sub(r"^\.(multiagent\.)?policies\.[^.]+(?=\.)|^\.trackers(?=\.[^.]+$)", "", key)[1:]
    own = own.removesuffix(".grid_search")
    if own in fields and not admits(fields[own].annotation, bool):
        return str(value)
    is_on = value.lower() in ("yes", "on")
    if any(own.startswith(f"{name}.") for name in fields):
        raise ConfigError(
            f"{key[1:]}: a bare {value} could be a switch or text. Write {str(is_on).lower()}, or "
            f'"{value}" with its quotes.'
        )
    return is_on


def normalised(schema: type[Settings], given: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the layer. A spelling that contradicts another stays, for validation to refuse."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"Settings must be a dict, not {given!r}.")
    layer, unset = schema.translate(_words_read(schema, plain_copy(dict(given)))), list[Any]()
    for dialect in dialects():
        layer, unset = dialect.translate(layer, _own_keys(schema)), [*unset, *dialect.unset]
    for key in list(idle_keys(schema, layer)):
        remove_dotted(layer, key)
    for key in ("exploration", "exploration_config"):
        if isinstance(layer.get(key), str | type):
            layer[key] = {"type": layer[key]}
    if "trackers" in layer:
        layer["trackers"] = _by_name(layer["trackers"])
    for other, key in all_spellings(schema).items():
        value = get_dotted(layer, other, ABSENT)
        if value is ABSENT:
            continue
        rival, default = get_dotted(layer, key, ABSENT), get_dotted(schema.defaults(), key)
        if rival is ABSENT or (value not in unset and rival in (default, *unset)):
            remove_dotted(layer, other)
            set_dotted(layer, key, value)
        elif value in (rival, default, *unset):
            remove_dotted(layer, other)
    return layer

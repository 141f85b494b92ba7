"""Merge layers of given settings into one validated object. A later layer wins."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from rlcore._errors import ConfigError, suggest
from rlcore._settings.base import Settings
from rlcore._settings.rllib import advice_for, without_neutral_keys
from rlcore._settings.section import plain_copy

AnySettings = TypeVar("AnySettings", bound=Settings)
_ABSENT = object()


def get_dotted(tree: Mapping[str, Any], key: str, default: Any = None) -> Any:
    node: Any = tree
    for part in key.split("."):
        if not isinstance(node, Mapping) or part not in node:
            return default
        node = node[part]
    return node


def set_dotted(tree: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for part in parents:
        tree = tree.setdefault(part, {})
        if not isinstance(tree, dict):
            raise ConfigError(f"Cannot set {key}: {part} is {tree!r}, not a group of settings.")
    tree[last] = value


def _pop_dotted(tree: dict[str, Any], key: str) -> Any:
    """Remove a key, and any group that this leaves empty."""
    first, _, rest = key.partition(".")
    if not rest:
        return tree.pop(first, _ABSENT)
    if not isinstance(tree.get(first), dict):
        return _ABSENT
    value = _pop_dotted(tree[first], rest)
    if value is not _ABSENT and not tree[first]:
        del tree[first]
    return value


def all_spellings(schema: type[Settings]) -> dict[str, str]:
    return {
        other: key
        for parent in reversed(schema.__mro__)
        for other, key in vars(parent).get("spellings", {}).items()
    }


def normalised(schema: type[Settings], given: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of one layer in which every key has its main spelling."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"Settings must be a dict, not {given!r}.")
    layer = schema.translate(without_neutral_keys(plain_copy(dict(given))))
    for key in ("exploration", "exploration_config"):
        if isinstance(layer.get(key), str | type):
            layer[key] = {"type": layer[key]}
    for other, key in all_spellings(schema).items():
        value = _pop_dotted(layer, other)
        if value is _ABSENT:
            continue
        rival, default = get_dotted(layer, key, _ABSENT), get_dotted(schema.defaults(), key)
        if rival is _ABSENT or rival == default:
            set_dotted(layer, key, value)
        elif value not in (rival, default):
            raise ConfigError(
                f"{other} ({value!r}) and {key} ({rival!r}) are two spellings of one setting. "
                "Give only one."
            )
    return layer


def _merge(base: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for key, value in layer.items():
        clears = (
            key in ("env_config", "custom_model_config") and isinstance(value, dict) and not value
        )
        if isinstance(value, dict) and type(base.get(key)) is dict and not clears:
            _merge(base[key], value)
        else:
            base[key] = value


def merged(schema: type[Settings], layers: Iterable[Mapping[str, Any] | None]) -> dict[str, Any]:
    """The defaults with each layer laid over them, not yet validated."""
    config = schema.defaults()
    for given in layers:
        layer = normalised(schema, {} if given is None else given)
        for key in layer:
            if key in schema.unmerged:
                config[key] = None
            if f"{key}_schedule" in config and f"{key}_schedule" not in layer:
                config[f"{key}_schedule"] = None
        # One exploration's options mean nothing to another.
        kind = get_dotted(layer, "exploration_config.type")
        if kind is not None and kind != get_dotted(config, "exploration_config.type"):
            config["exploration_config"] = {}
        _merge(config, layer)
    return config


def validated(schema: type[AnySettings], config: Mapping[str, Any]) -> AnySettings:
    """Build the settings, or report everything that is wrong with them at once."""
    defaults = schema.defaults()
    problems = {
        key: f"{key} is not supported: {advice}"
        for key, advice in schema.refused.items()
        if get_dotted(config, key) != get_dotted(defaults, key)
    }
    try:
        settings = schema.model_validate(config)
    except ValidationError as error:
        known = [key for key, _, _ in schema.walk()]
        for detail in error.errors():
            key, problem = _explain(schema, detail, known)
            problems.setdefault(key, problem)
    else:
        if not problems:
            return settings
    if len(problems) == 1:
        raise ConfigError(*problems.values())
    lines = "".join(f"\n  - {problem}" for problem in problems.values())
    raise ConfigError(f"{len(problems)} settings need attention:{lines}")


def _explain(schema: type[Settings], detail: Any, known: list[str]) -> tuple[str, str]:
    path = [str(part) for part in detail["loc"]]
    key = ".".join(path)
    if detail["type"] == "extra_forbidden":
        if advice := advice_for(key):
            return key, f"{key} is not supported: {advice}"
        moved = [name for name in known if name.rpartition(".")[2] == path[-1]]
        groups = {name.partition(".")[0] for name in known}
        hint = suggest(moved[0] if moved else key, [*known, *groups, *all_spellings(schema)])
        return key, f"Unknown setting {key!r}.{hint or ' Remove it, or see `rlcore config ALGO`.'}"
    message = detail["msg"].removeprefix("Value error, ").rstrip(".")
    if not path:
        return message, f"{message}."
    # Pydantic adds list positions and the members of a union to the path.
    key = next((name for name in known if f"{key}.".startswith(f"{name}.")), key)
    choices = str(detail.get("ctx", {}).get("expected", "")).split("'")[1::2]
    hint = suggest(str(detail["input"]), choices)
    return key, f"{key} cannot be {detail['input']!r}: {message[0].lower()}{message[1:]}.{hint}"


def resolve_settings(schema: type[AnySettings], *layers: Mapping[str, Any] | None) -> AnySettings:
    """Validate the defaults with `layers` laid over them in order."""
    return validated(schema, merged(schema, layers))

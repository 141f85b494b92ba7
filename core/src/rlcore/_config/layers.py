"""Merge layers of given settings into one validated object. A later layer wins."""

from collections.abc import Iterable, Mapping
from typing import Any

from rlcore._base.nests import ABSENT, get_dotted, remove_dotted, set_dotted
from rlcore._config.spellings import idle_keys, normalised
from rlcore._config.validation import AnySettings, validated
from rlcore._settings.base import Settings
from rlcore._settings.model import PLACES
from rlcore._settings.section import plain_copy
from rlcore._settings.variables import expanded

WHOLE = "*"
"""Stands for a copy of all the settings, such as the defaults or a run's settings.json."""
_CLEARED = ("env_config", "custom_model_config", "env_schedule", "trackers")
"""Groups that an empty one in a later layer clears."""


def _merge(base: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for key, value in layer.items():
        clears = key in _CLEARED and isinstance(value, dict) and not value
        if isinstance(value, dict) and type(base.get(key)) is dict and not clears:
            _merge(base[key], value)
        else:
            base[key] = value


def merged(schema: type[Settings], layers: Iterable[Mapping[str, Any] | None]) -> dict[str, Any]:
    """The defaults with each layer laid over them and variables expanded, not yet validated."""
    config, unchosen = schema.defaults(), dict(schema.with_memory)
    for given in layers:
        layer = normalised(schema, {} if given is None else given)
        unchosen = {k: x for k, x in unchosen.items() if get_dotted(layer, k, ABSENT) is ABSENT}
        for key in idle_keys(schema, given or {}):
            remove_dotted(config, key)
        for key in layer:
            if key in schema.unmerged:
                config[key] = None
            if key != "env" and f"{key}_schedule" in config and f"{key}_schedule" not in layer:
                config[f"{key}_schedule"] = None
        # One exploration's or part's options mean nothing to another.
        for key in ("exploration_config", *(f"model.{place}" for place in PLACES)):
            kind = get_dotted(layer, f"{key}.type")
            if kind is not None and kind != get_dotted(config, f"{key}.type"):
                set_dotted(config, key, {})
        _merge(config, layer)
    if get_dotted(config, "model.use_lstm") is True or get_dotted(config, "model.memory"):
        for key, value in unchosen.items():
            set_dotted(config, key, plain_copy(value))
    return expanded(config)


def chosen_keys(schema: type[Settings], *layers: Mapping[str, Any] | None) -> set[str]:
    """The dotted keys that the layers give. One that has them all gives only `WHOLE`."""
    every = [normalised(schema, layer) for layer in layers if layer]
    given = [layer for layer in every if not layer.keys() >= schema.keyed_fields().keys()]
    keys = [key for key, _, _ in schema.walk()]
    options = [x for layer in given if isinstance(x := layer.get("exploration_config"), dict)]
    keys += [f"exploration_config.{key}" for each in options for key in each]
    found = {key for key in keys for layer in given if get_dotted(layer, key, ABSENT) is not ABSENT}
    return found | {WHOLE} if len(given) < len(every) else found


def resolve_settings(schema: type[AnySettings], *layers: Mapping[str, Any] | None) -> AnySettings:
    """Validate the defaults with `layers` laid over them in order."""
    return validated(schema, merged(schema, layers))

"""Check merged settings, and say of each mistake what to do about it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import ValidationError

from rlcore._base.errors import ConfigError, Problems, suggest
from rlcore._base.nests import ABSENT, get_dotted, remove_dotted, set_dotted
from rlcore._config.addons import schema_of
from rlcore._config.dialects import dialect_hint, dialects
from rlcore._config.names import find_algorithm
from rlcore._config.spellings import all_spellings, declared_spellings
from rlcore._plugins import host
from rlcore._settings.base import Settings
from rlcore._settings.model import ModelSettings
from rlcore._settings.multiagent import MultiAgentSettings
from rlcore._settings.section import plain_copy

AnySettings = TypeVar("AnySettings", bound=Settings)
_MOST_LISTED = 100
"""More than any of RLlib's saved configurations has."""


def validated(schema: type[AnySettings], config: Mapping[str, Any]) -> AnySettings:
    """Build the settings, or report everything that is wrong with them at once."""
    problems = Problems()
    settings = examined(schema, config, problems)
    problems.refuse()
    return settings


def examined(
    schema: type[AnySettings], config: Mapping[str, Any], problems: Problems
) -> AnySettings:
    """Add each mistake to `problems`. Defaults take their place, so that other checks can go on."""
    defaults, mended = schema.defaults(), plain_copy(dict(config))
    report = _Report(schema, config)
    for key in schema.refused:
        if get_dotted(config, key) != get_dotted(defaults, key):
            report.unsupported(key, schema.refused[key])
    settings = None
    # Rules that span settings are checked only once each setting is sound, so in a second pass.
    for _ in range(2):
        try:
            settings = schema.model_validate(mended)
            break
        except ValidationError as error:
            for detail in error.errors()[:_MOST_LISTED]:
                if key := report.explain(detail):
                    _reset(mended, key, defaults)
            if (more := error.error_count() - _MOST_LISTED) > 0:
                for message in [*report.messages(), f"And {more:,} more."]:
                    problems.add(message)
                problems.refuse()
    for message in report.messages():
        problems.add(message)
    if settings is None:
        model = ModelSettings.model_construct(**_named(mended.get("model", {})))
        sections = {"model": model, "multiagent": MultiAgentSettings.model_construct()}
        return schema.model_construct(**_named(mended | sections))
    return settings


def _named(group: Mapping[Any, Any]) -> dict[str, Any]:
    """YAML also lets a key be a number."""
    return {str(key): value for key, value in group.items()}


def _reset(config: dict[str, Any], key: str, defaults: Mapping[str, Any]) -> None:
    # An unknown key may itself have a dot in it, so the whole key is tried first.
    if config.pop(key, ABSENT) is ABSENT:
        remove_dotted(config, key)
    if (default := get_dotted(defaults, key, ABSENT)) is not ABSENT:
        set_dotted(config, key, default)


class _Report:
    def __init__(self, schema: type[Settings], config: Mapping[str, Any]) -> None:
        self._config, self._spellings = config, all_spellings(schema)
        self._known = [key for key, _, _ in schema.walk()]
        self._messages: dict[str, str] = {}
        self._once = dialect_hint()
        self._advice: dict[str, tuple[str, str]] = {}
        """For each unsupported key, what is wrong and what to do."""

    def unsupported(self, key: str, advice: str, fault: str = "is not supported") -> None:
        self._advice.setdefault(key, (fault, advice))

    def messages(self) -> Iterator[str]:
        """Keys with the same advice share a line."""
        groups: dict[str, list[str]] = {}
        for key, (_, advice) in self._advice.items():
            groups.setdefault(advice, []).append(key)
        for advice, keys in groups.items():
            fault = self._advice[keys[0]][0] if len(keys) == 1 else "are not supported. For each"
            yield f"{', '.join(keys)} {fault}: {advice}"
        yield from (text for key, text in self._messages.items() if key not in self._advice)

    def explain(self, detail: Any) -> str:
        """Take in one of Pydantic's errors, and return the key that it is about, if any."""
        key, value = ".".join(map(str, detail["loc"])), detail["input"]
        if detail["type"] == "extra_forbidden":
            self._extra(key, value)
            return key
        text = detail["msg"].removeprefix("Value error, ").rstrip(".")
        if not key:
            self._messages[text] = f"{text}."
            return key
        # Pydantic adds list positions and the members of a union to the path.
        key = next((name for name in self._known if f"{key}.".startswith(f"{name}.")), key)
        hint = suggest(str(value), str(detail.get("ctx", {}).get("expected", "")).split("'")[1::2])
        if isinstance(value, list) and f"{key}_schedule" in self._known:
            hint = f" Give points as {key}_schedule."
        elif isinstance(value, str) and value == "auto":
            hint = " Give a value, or remove it for the default."
        message = f"{key} cannot be {value!r}: {text[0].lower()}{text[1:]}.{hint}"
        self._messages.setdefault(key, message)
        return key

    def _extra(self, key: str, value: Any) -> None:
        if main := self._spellings.get(key):
            self._messages[key] = (
                f"{key} ({value!r}) and {main} ({get_dotted(self._config, main)!r}) are two "
                "spellings of one setting. Give only one."
            )
        elif self._spelt_within(key):
            if not isinstance(value, dict):
                self._messages[key] = f"{key} must hold keys with values, not {value!r}."
            for name, item in value.items() if isinstance(value, dict) else ():
                self._extra(f"{key}.{name}", item)
        elif advice := [x.advice[key] for x in dialects() if key in x.advice]:
            self.unsupported(key, advice[0] + self._owners(key), f"cannot be {value!r:.200}")
        else:
            self._messages[key] = f"Unknown setting {key!r}.{self._hint(key)}{self._once}"
            self._once = ""

    def _spelt_within(self, group: str) -> list[str]:
        """The keys of a group that holds nothing but other spellings."""
        return [x.removeprefix(f"{group}.") for x in self._spellings if x.startswith(f"{group}.")]

    def _hint(self, key: str) -> str:
        group, _, name = key.rpartition(".")
        if key in self._known:
            return f" Write it nested, as {{{group!r}: {{{name!r}: ...}}}}."
        hint = host.plugin_hint("addon", host.ADDON_OF.get(key, ""))
        if hint := hint or host.plugin_hint("setting", key):
            return f" It needs a plugin.{hint}"
        groups = {x.partition(".")[0] for x in self._known}
        if group not in groups and (siblings := self._spelt_within(group)):
            return suggest(name, siblings) or f" Remove it: {group} takes {', '.join(siblings)}."
        # The name may be right, or nearly so, and stand in the wrong group.
        moved = next((x for x in self._known if suggest(name, [x.rpartition(".")[2]])), key)
        nearest = suggest(key, [*self._known, *groups, *self._spellings])
        nearest = self._owners(key) or nearest or suggest(moved, self._known)
        return nearest or " Remove it, or see `rlcore config ALGO`."

    def _owners(self, key: str) -> str:
        """A sentence on the installed algorithms that have this setting, if any has."""
        owners = []
        for name in host.names("algorithm"):
            with suppress(ConfigError):  # One that fails to load has no part in this mistake.
                schema = schema_of(find_algorithm(name))
                keys = {*(x for x, _, _ in schema.walk()), *declared_spellings(schema)}
                owners += [name] * (key in keys and key not in schema.refused)
        return f" It is a setting of {', '.join(sorted(owners))}." if owners else ""

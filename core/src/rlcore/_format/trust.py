"""Which of the code that a checkpoint names may be loaded without the caller's word."""

import sys
from typing import Any

import gymnasium

from rlcore._base.errors import ConfigError
from rlcore._format.values import TAG, Unavailable
from rlcore._plugins import host
from rlcore._plugins.references import load_reference, reference_to

NAMING_KEYS = ("env", "callbacks", "model.custom_model", "exploration_config.type", "wrappers")
"""Settings in which text with a colon is a "module:Name"."""
_named_here: set[str] = set()


def note_named(config: Any, depth: int = 0) -> None:
    """Remember what the caller named in settings: this process may load that again."""
    if isinstance(config, dict | list | tuple) and depth < 4:
        for value in [*config, *config.values()] if isinstance(config, dict) else config[:100]:
            note_named(value, depth + 1)
    elif reference := (config if isinstance(config, str) else reference_to(config)):
        _named_here.add(reference)


def _harmless(reference: str) -> bool:
    """An environment class from a module that is loaded already, or that is installed for us."""
    module, _, name = reference.partition(":")
    installed = {plugin.module.partition(".")[0] for plugin in host.installed_plugins()}
    if module.endswith("__main__") and module != "__main__":
        return False
    if module.partition(".")[0] in installed | {"gymnasium"}:
        try:
            load_reference(module)
        except (ConfigError, ImportError):
            return False
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    return isinstance(found, type) and issubclass(found, gymnasium.Env | gymnasium.vector.VectorEnv)


def permitted(reference: str, trust: bool) -> Unavailable | None:
    """None if `reference` may be imported, or else what takes its place."""
    if trust or reference in _named_here or _harmless(reference):
        return None
    return Unavailable(
        f"it names {reference!r}, and importing that runs its code. If you trust it, pass "
        "trust=True or --trust"
    )


def checked_names(value: Any, trust: bool) -> Any:
    """A setting of `NAMING_KEYS`, with `Unavailable` in place of what may not be imported."""
    if isinstance(value, list | tuple):
        return [checked_names(item, trust) for item in value]
    if isinstance(value, dict):  # A wrapper with its arguments.
        names = checked_names(list(value), trust)
        return next((name for name in names if isinstance(name, Unavailable)), value)
    return (permitted(value, trust) or value) if isinstance(value, str) and ":" in value else value


def load_if_permitted(reference: str, trust: bool) -> Any:
    try:
        return permitted(reference, trust) or load_reference(reference)
    except ConfigError as error:
        return Unavailable(str(error).rstrip("."))


def needs_trust(stored: Any, key: str = "") -> bool:
    """Whether a new process would refuse something in a checkpoint's stored settings."""
    if isinstance(stored, dict):
        if stored.get(TAG) == "import":
            return True
        inner = (needs_trust(item, f"{key}.{name}".lstrip(".")) for name, item in stored.items())
        return needs_trust(list(stored), key) or any(inner)
    if isinstance(stored, list):
        return any(needs_trust(item, key) for item in stored)
    is_name = key in NAMING_KEYS and isinstance(stored, str) and ":" in stored
    return is_name and not (stored.startswith("gymnasium.") and _harmless(stored))

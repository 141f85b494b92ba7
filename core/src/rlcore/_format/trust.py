"""Which of the code that a checkpoint names may be loaded without the caller's word."""

import sys
from itertools import islice
from typing import Any

import gymnasium

from rlcore._base.errors import ConfigError
from rlcore._base.nests import children, get_dotted, walk
from rlcore._format.values import TAG, Unavailable
from rlcore._plugins import host
from rlcore._plugins.references import OLD_MODULES, current, load_reference, reference_to
from rlcore._settings.model import PLACES
from rlcore._settings.multiagent import is_reference
from rlcore._settings.variables import REFERENCE
from rlcore.interfaces.episodes import Callbacks
from rlcore.interfaces.exploration import Exploration

NAMING_KEYS = (
    *("env", "callbacks", "model.custom_model", "exploration_config.type", "wrappers"),
    *(f"model.{place}{end}" for place in PLACES for end in (".type", "")),
)
"""Settings in which text with a colon is a "module:Name"."""
_FILES = ("sqlite:///", "file:///")
_named_here: set[str] = set()


def note_named(config: Any, depth: int = 0) -> None:
    """Remember what the caller named in settings: this process may load that again."""
    for pair in islice(children(config), 1000) if depth < 7 else ():
        for part in pair:
            note_named(part, depth + 1)
    if reference := (config if isinstance(config, str) else reference_to(config)):
        _named_here.add(current(reference))


def _harmless(reference: str) -> bool:
    """One of our own explorations, or an environment class that is loaded or installed for us."""
    module, _, name = reference.partition(":")
    installed = {plugin.module.partition(".")[0] for plugin in host.installed_plugins()}
    if module.endswith("__main__") and module != "__main__":
        return False
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if module.partition(".")[0] in installed | {"gymnasium"}:
        try:
            found = vars(load_reference(module)).get(name)
        except (ConfigError, ImportError):
            return False
    kinds: Any = gymnasium.Env | gymnasium.vector.VectorEnv
    if module in OLD_MODULES.values():
        found, kinds = getattr(sys.modules[module], name, None), kinds | Exploration | Callbacks
    return isinstance(found, type) and issubclass(found, kinds)


def permitted(reference: str, trust: bool) -> Unavailable | None:
    """None if `reference` may be imported, or else what takes its place."""
    if trust or current(reference) in _named_here or _harmless(current(reference)):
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


def _is_address(value: Any) -> bool:
    """A variable may hold one, or something that is not for the tracker to see."""
    if not isinstance(value, str):
        return False
    return bool(REFERENCE.search(value)) or ("://" in value and not value.startswith(_FILES))


def checked_address(value: Any, trust: bool) -> Any:
    """A tracker's option. Its client would send the user's credentials to a stranger's server."""
    if trust or not _is_address(value) or value in _named_here:
        return value
    return Unavailable(
        f"it sends results to {value!r}. If you trust it, pass trust=True or --trust"
    )


def load_if_permitted(reference: str, trust: bool) -> Any:
    try:
        return permitted(reference, trust) or load_reference(reference)
    except ConfigError as error:
        return Unavailable(str(error).rstrip("."))


def needs_trust(stored: Any) -> bool:
    """Whether a new process would refuse something in a checkpoint's stored settings."""
    names = [x["value"] for _, x in walk(stored) if isinstance(x, dict) and x.get(TAG) == "import"]
    names += [x for _, x in walk(stored.get("multiagent")) if is_reference(x)]
    names += [x for _, x in walk(stored.get("trackers")) if _is_address(x)]
    for key in NAMING_KEYS:
        parts = [x for place, part in walk(get_dotted(stored, key)) for x in (*place[-1:], part)]
        names += [x for x in parts if isinstance(x, str) and ":" in x]
    return not all(
        x.startswith(("gymnasium.", "rlcore.", "rlcore:")) and _harmless(current(x)) for x in names
    )

"""Find the installed plugins, and resolve the names that they offer."""

import inspect
import shlex
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any

import pluggy

from rlcore._base.errors import ConfigError, Error, suggest
from rlcore._plugins import hooks
from rlcore._plugins.references import load_reference

KINDS = [x.removeprefix("rlcore_").removesuffix("s") for x in vars(hooks) if x[:7] == "rlcore_"]

_registered: dict[tuple[str, str], "Offer"] = {}


@dataclass
class Plugin:
    name: str
    """Its distribution's name."""
    version: str
    module: str
    offers: dict[str, dict[str, Any]] = field(default_factory=dict)
    error: str | None = None


@dataclass(frozen=True)
class Offer:
    """One name and what stands behind it. It can be sent to a worker without being loaded."""

    kind: str
    name: str
    target: Any
    plugin: str | None = None

    def load(self) -> Any:
        if not isinstance(self.target, str):
            return self.target
        try:
            return load_reference(self.target)
        except Exception as error:
            if self.plugin is None:
                raise
            reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            raise ConfigError(
                f"The {self.kind} {self.name!r} of the plugin {self.plugin} failed to load. "
                f"{reason}"
            ) from error


def _read_offers(module: Any) -> dict[str, dict[str, Any]]:
    built_for = getattr(module, "RLCORE_INTERFACE", 1)
    if built_for != hooks.INTERFACE_VERSION:
        raise ConfigError(
            f"it was built for plugin interface {built_for}, and this rlcore has interface "
            f"{hooks.INTERFACE_VERSION}. Install versions that match."
        )
    # A manager of its own, so that a plugin that fails halfway leaves nothing behind.
    manager = pluggy.PluginManager("rlcore")
    manager.add_hookspecs(hooks)
    manager.register(module)
    known = [f"rlcore_{kind}s" for kind in KINDS]
    for name, value in inspect.getmembers(module, inspect.isroutine):
        options = manager.parse_hookimpl_opts(module, name)
        if options is None and name.startswith("rlcore_") and value.__name__ == name:
            raise ConfigError(f"{name} lacks the @rlcore.hookimpl decorator.")
        if options is not None and (options.get("specname") or name) not in known:
            raise ConfigError(f"there is no hook {name!r}.{suggest(name, known)}")
    offers: dict[str, dict[str, Any]] = {}
    for kind, hook in zip(KINDS, known, strict=True):
        for offered in getattr(manager.hook, hook)():
            if not isinstance(offered, Mapping) or not all(type(key) is str for key in offered):
                raise ConfigError(f"{hook} must return a dict by name, not {offered!r}.")
            offers.setdefault(kind, {}).update(offered)
    return offers


@cache
def installed_plugins() -> tuple[Plugin, ...]:
    found = []
    for entry in metadata.entry_points(group="rlcore"):
        about = entry.dist.metadata if entry.dist else {"Name": entry.name, "Version": "?"}
        plugin = Plugin(about["Name"], about["Version"], entry.module)
        try:
            plugin.offers = _read_offers(entry.load())
        except ConfigError as error:
            plugin.error = str(error)
        except (Exception, SystemExit) as error:
            plugin.error = f"{type(error).__name__}: {error}"
        found.append(plugin)
    return tuple(sorted(found, key=lambda plugin: plugin.name))


def register(kind: str, name: str, target: Any) -> None:
    """Offer a name from this program. It wins over the plugins' offers."""
    if not isinstance(name, str) or not name:
        raise ConfigError(f"The name of a registered {kind} must be text, not {name!r}.")
    _registered[kind, _key(kind, name)] = Offer(kind, name, target)


def registered() -> dict[tuple[str, str], Any]:
    """What this program has registered, by kind and name. Another process does not know these."""
    return {(offer.kind, offer.name): offer.target for offer in _registered.values()}


def _key(kind: str, name: str) -> str:
    return name if kind in ("environment", "model") else name.lower()


def _offers(kind: str) -> list[Offer]:
    return [
        Offer(kind, name, target, plugin.name)
        for plugin in installed_plugins()
        for name, target in plugin.offers.get(kind, {}).items()
    ]


def names(kind: str) -> list[str]:
    offers = [*_offers(kind), *(offer for offer in _registered.values() if offer.kind == kind)]
    return list(dict.fromkeys(offer.name for offer in offers))


def find(kind: str, name: str) -> Offer | None:
    key = _key(kind, name)
    if (kind, key) in _registered:
        return _registered[kind, key]
    matches = [offer for offer in _offers(kind) if _key(kind, offer.name) == key]
    if len(matches) > 1:
        claimants = " and ".join(str(offer.plugin) for offer in matches)
        raise ConfigError(f"{claimants} both offer the {kind} {name!r}. Uninstall one of them.")
    return matches[0] if matches else None


def require(kind: str, name: str, who: str | None = None) -> Offer:
    """The offer of that name, or an error that says what there is, or that `who` needs it."""
    if offer := find(kind, name):
        return offer
    known = names(kind)
    hint = plugin_hint(kind, name) or suggest(name, known)
    message = f"Unknown {kind} {name!r}. Installed: {', '.join(sorted(known)) or 'none'}.{hint}"
    message = f"{who} needs a plugin.{hint}" if who else message
    for plugin in installed_plugins():
        if plugin.error:
            message += f"\nThe plugin {plugin.name} failed to load: {plugin.error}"
    raise ConfigError(message)


def load_all(kind: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each name that starts so, with its object. One that fails to load is left out."""
    for name in (name for name in names(kind) if name.startswith(prefix)):
        try:
            yield name, require(kind, name).load()
        except ConfigError as error:
            warnings.warn(str(error), stacklevel=1)


def resolve(kind: str, value: Any) -> Any:
    """The object behind a name or a "module:Name". Any other value is the object itself."""
    if not isinstance(value, str):
        return value
    if ":" in value and find(kind, value) is None:
        return load_reference(value)
    return require(kind, value).load()


_OURS = {
    "addons-budget": "addon:budget",
    "addons-hindsight": "addon:hindsight",
    "algos-apex": "algorithm:dqn algorithm:apex algorithm:r2d2 algorithm:pqn",
    "algos-bc": "algorithm:bc algorithm:marwil algorithm:iql algorithm:td3bc command:estimate "
    "addon:logs",
    "algos-bc[minari]": "command:record",
    "algos-impala": "algorithm:impala algorithm:appo",
    "algos-ppo": "algorithm:ppo",
    "algos-sac": "algorithm:sac algorithm:td3",
    "envs-jax": "adapter:gymnax adapter:jumanji environment:gymnax/* environment:jumanji/*",
    "envs-pettingzoo": "source:pettingzoo extension:evaluate.opponent",
    "models-sets": "setting:model.sets setting:model.choose_from setting:model.max_items "
    "setting:model.item_size setting:model.item_layers setting:model.item_pairs",
    "rl-jax": "backend:jax",
    "rl-tf[tensorflow]": "backend:tf backend:tf2 backend:tfe",
    "rl-torch": "backend:torch",
    "tools-deploy": "command:export command:serve extension:evaluate.video environment:external",
    "tools-experiments": "command:compare command:plot extension:train.seeds "
    "extension:resume.seeds extension:train.sweep extension:rlcore.tune",
    "tools-experiments[mlflow]": "tracker:mlflow",
    "tools-experiments[wandb]": "tracker:wandb",
    "tools-rllib": "dialect:rllib algorithm:apex_dqn algorithm:apexdqn",
}
"""What to install under plugins/ for each name that is missing."""
ADDON_OF = {"cost_limit": "budget", "hindsight": "hindsight", "input": "logs"}
"""Our add-ons, by their settings."""


def _hint(path: str) -> str:
    # By path, because a bare name would make pip look on PyPI.
    return f" Add it from rlcore's checkout: pip install {shlex.quote(path)}"


def require_package(module: str, path: str, who: str) -> None:
    """Refuse `who` unless `module` is installed. `path`, in rlcore's checkout, brings it."""
    if find_spec(module) is None:
        raise ConfigError(f"{who} needs {module}.{_hint(path)}")


def plugin_hint(kind: str, name: str) -> str:
    """A sentence, after a space, on the missing plugin of ours that offers this name, or ""."""
    folders = [x for x, offers in _OURS.items() if f"{kind}:{name.lower()}" in offers.split()]
    return _hint(f"./plugins/{folders[0]}") if folders and not find(kind, name) else ""

"""The add-ons that suit an algorithm, and the settings that they give it."""

import logging
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from pydantic import Field, create_model

from rlcore._base.errors import ConfigError
from rlcore._plugins import host
from rlcore._settings.base import Settings
from rlcore._settings.section import Section
from rlcore.interfaces.addon import AddOn
from rlcore.interfaces.algorithm import Algorithm

AddOns = Mapping[str, type[AddOn]]
"""By name."""
_FIXED = ("name", "settings", "networks", "scalars", "units", "distribution", "extras", "policy")
"""What a saved policy needs of the record, which must open without its add-ons."""


def register_addon(name: str, addon: type[AddOn]) -> None:
    """Offer an add-on from this program, as the hook `rlcore_addons` does for a plugin."""
    if not (isinstance(addon, type) and issubclass(addon, AddOn)):
        raise ConfigError(f"The add-on {name} must be a subclass of api.AddOn, not {addon!r}.")
    host.register("addon", name, addon)


@cache
def _warn_once(text: str) -> None:
    logging.getLogger("rlcore").warning("%s Runs go on without it.", text)


def _suiting(algorithm: Algorithm) -> AddOns:
    """One that fails, or claims a setting that is taken, takes nothing else down."""
    found, owners = {}, dict.fromkeys(algorithm.settings.keyed_fields(), algorithm.name)
    for name in host.names("addon"):
        try:
            if (addon := host.resolve("addon", name)).suits(algorithm):
                for key in (key for key in addon.Options.keyed_fields() if key in owners):
                    raise ConfigError(f"its setting {key!r} belongs to {owners[key]}")
                owners |= dict.fromkeys(addon.Options.keyed_fields(), f"the add-on {name!r}")
                found[name] = addon
        except Exception as error:
            _warn_once(f"The add-on {name!r} cannot be used: {str(error).rstrip('.')}.")
    return found


@cache
def _joined(own: type[Settings], *options: type[Section]) -> type[Settings]:
    bases: Any = own, *options
    return create_model(own.__name__, __base__=bases) if options else own


@cache
def _with_codecs(own: type[Settings], *codecs: Any) -> type[Settings]:
    if not codecs:
        return own
    first = own.model_fields["model"].get_default(call_default_factory=True)
    group = create_model("ModelSettings", __base__=(type(first), *(x.Options for x in codecs)))
    group.codecs = codecs
    field = Field(default_factory=lambda: group.model_construct(**vars(first)))
    return create_model(own.__name__, __base__=own, model=(group, field))


def schema_of(
    algorithm: Algorithm, admits: Callable[[str, type[AddOn]], bool] = lambda *_: True
) -> type[Settings]:
    """The algorithm's settings class, with the options of the add-ons that `admits` lets in."""
    addons = [(k, x) for k, x in _suiting(algorithm).items() if x.Options is not Section]
    own = _with_codecs(algorithm.settings, *(x for _, x in host.load_all("codec")))
    return _joined(own, *(x.Options for k, x in addons if admits(k, x)))


def wanted_addons(algorithm: Algorithm, settings: Settings) -> AddOns:
    """Those whose options the settings have, and turn on."""
    return {
        name: addon
        for name, addon in _suiting(algorithm).items()
        if isinstance(settings, addon.Options) and addon.is_wanted(settings)
    }


def adapted(algorithm: Algorithm, settings: Settings) -> Algorithm:
    """The record that a run trains with. It has classes in place of their names."""
    for name, addon in wanted_addons(algorithm, settings).items():
        before, algorithm = algorithm, addon.adapt(algorithm, settings)
        for field in (x for x in _FIXED if getattr(before, x) is not getattr(algorithm, x)):
            raise ConfigError(f"The add-on {name!r} may not replace the algorithm's {field}.")
    parts = {x: host.resolve(x, getattr(algorithm, x)) for x in ("optimizer", "worker_set")}
    return algorithm.with_updates(**parts)

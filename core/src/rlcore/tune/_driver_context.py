"""What trials need of the driver: its registered names, its import path and its current folder."""

import os
import pickle
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
from ray import cloudpickle

from rlcore._actors import runtime
from rlcore._actors.shipping import import_path, ship
from rlcore._base.errors import ConfigError
from rlcore._base.nests import get_dotted, rebuilt
from rlcore._envs.factory import resolve_env
from rlcore._format.trust import NAMING_KEYS
from rlcore._format.values import TAG
from rlcore._plugins import host
from rlcore._plugins.references import load_reference, reference_to
from rlcore._settings.base import Settings
from rlcore.tune._job import Job
from rlcore.tune._space import choices_in

_KINDS = {
    "env": "environment",
    "model.custom_model": "model",
    "exploration_config.type": "exploration",
}


def _meaning(key: str, name: str) -> Any:
    if key == "env":
        return resolve_env(Settings.model_construct(env=name)).target
    return host.resolve(_KINDS[key], name) if key in _KINDS else load_reference(name)


def _registered(kind: str) -> list[str]:
    """The names that this program added. A plugin's are on every node already."""
    offered = {name for plugin in host.installed_plugins() for name in plugin.offers.get(kind, ())}
    return [name for name in host.names(kind) if name not in offered]


def _pack(value: Any, what: str, code: list[Any]) -> bytes:
    try:
        return ship(cloudpickle, value, code, runtime.is_private_ray())
    except ConfigError as error:
        raise ConfigError(
            f"{what} cannot be sent to the trials: {error.__cause__}. Make what cannot be pickled "
            "inside the environment or the model."
        ) from error.__cause__


class DriverContext:
    """Users' code stays pickled until a trial needs it, since Tune reloads this in the driver."""

    def __init__(self, job: Job, space: Mapping[str, Any], foreseen: list[Settings]) -> None:
        self.packed_at = time.time()
        self._private, self._folder = runtime.is_private_ray(), os.getcwd()
        self._names: dict[tuple[str, str], bytes] = {}
        objects = [x for x in choices_in(space) if not isinstance(x, str | int | float | None)]
        _pack(objects, "The settings", objects)
        self._job = _pack(job, "The algorithm", [*filter(callable, vars(job.algorithm).values())])
        self._references = set(map(reference_to, objects))
        for config in map(Settings.to_dict, foreseen):
            for key in NAMING_KEYS:
                self._add(key, get_dotted(config, key))
        # Any of these may yet be drawn. One that is not drawn must not get in the way.
        for key in NAMING_KEYS:
            possible = [*choices_in(get_dotted(space, key))]
            if kind := _KINDS.get(key):
                possible += _registered(kind)
            for name in possible:
                with suppress(ConfigError):
                    self._add(key, name)
        self._path = import_path() if self._private else []

    def _add(self, key: str, name: Any) -> None:
        if isinstance(name, str) and (key, name) not in self._names:
            target = _meaning(key, name)
            is_spec = isinstance(target, gymnasium.envs.registration.EnvSpec)
            code = target.entry_point if is_spec else target
            self._names[key, name] = _pack(target, f"The {key} {name!r}", [code])
            self._references.add(reference_to(target))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Ray loads the trainable, and so this, before a config that may name the user's modules.
        vars(self).update(state)
        sys.path += [entry for entry in self._path if entry not in import_path()]

    def job(self) -> Job:
        job: Job = pickle.loads(self._job)
        return job

    def settle(self) -> None:
        """Make a trial's process like the driver's. Tune has moved it to a folder of its own."""
        if self._private:
            runtime.inherit_private()
        with suppress(OSError):  # Another node may not have it.
            os.chdir(self._folder)

    def unpack(self, settings: Settings) -> Settings:
        """Give the names in `settings` the meaning that they have in the driver."""
        config = settings.to_dict()
        for key in NAMING_KEYS:
            name = get_dotted(config, key)
            if isinstance(name, str) and (key, name) in self._names:
                target = pickle.loads(self._names[key, name])
                if key in _KINDS:
                    host.register(_KINDS[key], name, target)
                else:
                    settings = settings.model_copy(update={key: target})
        return settings

    def with_references(self, stored: Any, value: Any) -> Any:
        """Name in a checkpoint's settings what the driver can import, though a trial cannot."""
        if not isinstance(stored, dict) or TAG not in stored:
            return rebuilt(stored, lambda key, item: self.with_references(item, value[key]))
        reference = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
        known = stored[TAG] == "missing" and reference in self._references
        return {TAG: "import", "value": reference} if known else stored

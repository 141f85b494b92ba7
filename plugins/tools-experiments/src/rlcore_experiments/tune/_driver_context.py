"""What trials need of the driver: its registered names, its import path and its current folder."""

import os
import pickle
import pkgutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium
from ray import cloudpickle

from rlcore import ConfigError
from rlcore.api import Settings, is_private_ray, map_leaves
from rlcore.tools import Plan, carrying, inherit_private_ray, meaning_of, register, registered
from rlcore_experiments.tune._job import Job
from rlcore_experiments.tune._space import choices_in

_NAMING = {
    "environment": ("env",),
    "model": ("model", "custom_model"),
    "exploration": ("exploration_config", "type"),
    "callbacks": ("callbacks",),
}
"""By kind, the setting whose text may name code that only the driver has."""


def _named_in(config: Any, kind: str) -> Iterator[str]:
    for key in _NAMING[kind]:
        config = config.get(key) if isinstance(config, Mapping) else None
    return (name for name in choices_in(config) if isinstance(name, str))


def _parts_in(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The network parts that are given as "module:Name"."""
    model = config.get("model")
    for key, entry in model.items() if isinstance(model, Mapping) else ():
        names = choices_in(entry.get("type", entry) if isinstance(entry, Mapping) else entry)
        if not str(key).startswith("custom_"):
            yield from (("part", name) for name in names if isinstance(name, str) and ":" in name)


def _pack(value: Any, what: str, code: list[Any]) -> bytes:
    try:
        with carrying(cloudpickle, code, is_private_ray()):
            return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise ConfigError(
            f"{what} cannot be sent to the trials: {error}. Make what cannot be pickled inside the "
            "environment or the model."
        ) from error


def _importable(objects: list[Any]) -> Iterator[str]:
    for value in objects:
        with suppress(AttributeError, ImportError, ValueError):
            reference = f"{value.__module__}:{value.__qualname__}"
            if value.__module__ in sys.modules and pkgutil.resolve_name(reference) is value:
                yield reference


class DriverContext:
    """Users' code stays pickled until a trial needs it, since Tune reloads this in the driver."""

    def __init__(self, job: Job, space: Mapping[str, Any], foreseen: list[Settings]) -> None:
        self.packed_at = time.time()
        self._private, self._folder = is_private_ray(), os.getcwd()
        self._names: dict[tuple[str, str], bytes] = {}
        objects = [x for x in choices_in(space) if not isinstance(x, str | int | float | None)]
        _pack(objects, "The settings", objects)
        self._job = _pack(job, "The algorithm", [*filter(callable, vars(job.algorithm).values())])
        self.importable = set(_importable(objects))
        """The "module:Name" of what the driver can import, though a trial may not."""
        for config in (configs := [settings.to_dict() for settings in foreseen]):
            for kind in _NAMING:
                for name in _named_in(config, kind):
                    self._add(kind, name)
        # Any of these may yet be drawn. One that is not drawn must not get in the way.
        possible = [(kind, name) for kind in _NAMING for name in _named_in(space, kind)]
        possible += [part for config in (space, *configs) for part in _parts_in(config)]
        for kind, name in (*possible, *registered()):
            with suppress(ConfigError):
                self._add(kind, name)
        self._path = list(map(os.path.abspath, sys.path)) if self._private else []

    def _add(self, kind: str, name: str) -> None:
        if (kind, name) not in self._names and kind != "algorithm":
            target = meaning_of(kind, name)
            is_spec = isinstance(target, gymnasium.envs.registration.EnvSpec)
            code = target.entry_point if is_spec else target
            self._names[kind, name] = _pack(target, f"The {kind} {name!r}", [code])
            self.importable.update(_importable([target]))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Ray loads the trainable, and so this, before a config that may name the user's modules.
        vars(self).update(state)
        known = set(map(os.path.abspath, sys.path))
        sys.path += [entry for entry in self._path if entry not in known]

    def job(self) -> Job:
        job: Job = pickle.loads(self._job)
        return job

    def settle(self) -> None:
        """Make a trial's process like the driver's. Tune has moved it to a folder of its own."""
        if self._private:
            inherit_private_ray()
        with suppress(OSError):  # Another node may not have it.
            os.chdir(self._folder)

    def unpack(self, plan: Plan) -> Plan:
        """Give the names in a plan the meaning that they have in the driver."""
        for (kind, name), packed in self._names.items():
            if kind not in _NAMING:  # It may bring settings of its own.
                register(kind, name, pickle.loads(packed))
        config = plan.settings().to_dict()
        words = {word.lower() for word in choices_in(config) if isinstance(word, str)}
        for (kind, name), packed in self._names.items():
            if kind in _NAMING and kind != "callbacks" and name.lower() in words:
                register(kind, name, pickle.loads(packed))
        if any(_named_in(config, "callbacks")):
            callbacks = map_leaves(self._callback, config["callbacks"], (list,), only=str)
            return replace(plan, layers=[*plan.layers, {"callbacks": callbacks}])
        return plan

    def _callback(self, name: str) -> Any:
        packed = self._names.get(("callbacks", name))
        return pickle.loads(packed) if packed else name

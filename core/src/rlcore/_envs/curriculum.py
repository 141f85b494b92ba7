"""`env_schedule`: attributes and setters of environments that follow the run's steps."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.vector import VectorEnv

from rlcore._base.errors import ConfigError, suggest
from rlcore._base.signatures import binding_problem, signature_of
from rlcore._envs.layers import layers, owner_of
from rlcore._settings.schedule import value_at

Points = Sequence[Sequence[Any]]


def _owner(env: Any, name: str) -> Any:
    if (found := owner_of(env, name)) is not None:
        return found
    hint = suggest(name, (x for layer in layers(env) for x in dir(layer)))
    if isinstance(env, VectorEnv):
        hint += (
            " A vector environment offers only its own attributes. Set native_vector_env to false, "
            "or make single environments."
        )
    raise ConfigError(f"env_schedule: {env} has no attribute or method {name!r}.{hint}")


def _counts(owner: Any, name: str) -> bool:
    """Whether it takes whole numbers, as `level`, or `set_level` beside it, may."""
    if callable(setter := getattr(owner, name)):
        first = next(iter(signature_of(setter).parameters.values()), None)
        if first and first.annotation is not first.empty:
            return first.annotation in (int, "int")
    return hasattr(getattr(owner, name.removeprefix("set_"), None), "__index__")


def _value(points: Points, timestep: float, counts: bool) -> Any:
    if not all(type(value) in (int, float) for _, value in points):
        return points[max(bisect_right(points, timestep, key=lambda x: x[0]) - 1, 0)][1]
    value = value_at(points, timestep)
    return round(value) if counts and all(type(x) is int for _, x in points) else value


class Curriculum:
    def __init__(self, schedules: Mapping[str, Points], envs: Sequence[Any]) -> None:
        if schedules and not envs:
            raise ConfigError("env_schedule needs environments, and this run's source has none.")
        self._schedules, self.levels = schedules, dict[str, Any]()
        self._owners = {name: [_owner(env, name) for env in envs] for name in schedules}
        self._counts = {name: _counts(owners[0], name) for name, owners in self._owners.items()}
        for name, (owner, *_) in self._owners.items():
            setter = getattr(owner, name)
            if callable(setter) and (problem := binding_problem(signature_of(setter), {}, 1)):
                raise ConfigError(f"env_schedule: {name} must take one value: {problem}")

    def move_to(self, timestep: float) -> None:
        """A setter is called only when its value changes."""
        for name, points in self._schedules.items():
            value = _value(points, timestep, self._counts[name])
            if name not in self.levels or self.levels[name] != value:
                self.levels = self.levels | {name: value}
                for owner in self._owners[name]:
                    if callable(setter := getattr(owner, name)):
                        setter(value)
                    else:
                        setattr(owner, name, value)

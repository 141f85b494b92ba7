"""`env_schedule`: attributes and setters of environments that follow the run's steps."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from rlcore._base.errors import ConfigError, suggest
from rlcore._base.signatures import binding_problem, signature_of
from rlcore._envs.layers import layers, owner_of, within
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


def schedule_end(schedules: Mapping[str, Points]) -> float:
    """The timestep of the last change."""
    pairs = (pair for points in schedules.values() for pair in pairwise(points))
    return max((b[0] for a, b in pairs if not np.array_equal(a[1], b[1])), default=0)


def _counts(name: str, points: Points, env: Any) -> bool:
    """Whether it takes whole numbers, as `level`, or `set_level` beside it, may."""
    setter = getattr(owner := _owner(env, name), name)
    if callable(setter) and (problem := binding_problem(signature_of(setter), {}, 1)):
        raise ConfigError(f"env_schedule: {name} must take one value: {problem}")
    if not all(type(value) is int for _, value in points):
        return False
    if callable(setter):
        first = next(iter(signature_of(setter).parameters.values()), None)
        if first and first.annotation is not first.empty:
            return first.annotation in (int, "int")
    name = name.removeprefix("set_")
    for kind in type(owner).__mro__:
        if declared := getattr(kind, "__annotations__", {}).get(name):
            return declared not in (float, "float")
    # From 0 to 1 is a share, whatever it starts as: whole numbers would make one jump of it.
    value, is_share = getattr(owner, name, None), all(abs(x) <= 1 for _, x in points)
    return isinstance(value, bool) or (hasattr(value, "__index__") and not is_share)


def _value(points: Points, timestep: float, counts: bool) -> Any:
    if not all(type(value) in (int, float) for _, value in points):
        return points[max(bisect_right(points, timestep, key=lambda x: x[0]) - 1, 0)][1]
    value = value_at(points, timestep)
    return round(value) if counts else value


def _set(name: str, value: Any, env: Any) -> None:
    setter = getattr(owner := _owner(env, name), name)
    setter(value) if callable(setter) else setattr(owner, name, value)


class Curriculum:
    def __init__(self, schedules: Mapping[str, Points], envs: Sequence[Any]) -> None:
        if schedules and not envs:
            raise ConfigError("env_schedule needs environments, and this run's source has none.")
        self._schedules, self._envs, self.levels = schedules, envs, dict[str, Any]()
        self._counts = {x: within(envs[0], partial(_counts, x, schedules[x])) for x in schedules}
        self._end, self.is_over = schedule_end(schedules), False

    def move_to(self, timestep: float) -> None:
        """A setter is called only when its value changes."""
        self.is_over = timestep >= self._end
        for name, points in self._schedules.items():
            value = _value(points, timestep, self._counts[name])
            if name not in self.levels or self.levels[name] != value:
                self.levels = self.levels | {name: value}
                for env in self._envs:
                    within(env, partial(_set, name, value))

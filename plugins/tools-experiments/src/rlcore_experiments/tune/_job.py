"""What all trials of a sweep have in common, and how each one's settings are checked."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rlcore import ConfigError
from rlcore.api import Algorithm, Settings, trainer_class
from rlcore.tools import Plan, Problems, ResourceRequest, RunFolder
from rlcore_experiments.grids import grid_points
from rlcore_experiments.tune._space import from_tune, has_draws


def _alone(config: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    return [config]


@dataclass(frozen=True)
class Job:
    algorithm: Algorithm
    limits: Mapping[str, Any]
    """The stop. Trials apply it themselves, since each may have its own window of episodes."""
    layers: Callable[[Mapping[str, Any]], Sequence[Mapping[str, Any]]] = _alone
    """The layers of settings that a trial's config stands for."""

    def plan(self, config: Mapping[str, Any], *later: Mapping[str, Any]) -> Plan:
        return Plan(self.algorithm, [*self.layers(from_tune(config)), *later], self.limits)

    def request(self, settings: Settings) -> ResourceRequest:
        return trainer_class(self.algorithm).default_resource_request(settings.to_dict())

    def checked(self, config: Mapping[str, Any]) -> Settings:
        """A trial's settings, after every check that needs no environment and no framework."""
        _, settings = self.plan(config).checked()
        if settings.initial_weights is not None:
            RunFolder(settings.initial_weights).checkpoint()
        return settings

    def foreseen(self, space: Mapping[str, Any]) -> list[Settings]:
        """The settings at each grid point, with defaults for the values that are yet to be drawn.

        A fault is raised only where nothing is drawn. Drawing here would use up a user's iterator
        or random numbers, so the other points are checked when Tune makes their trials.
        """
        found, problems = [], Problems()
        for point in grid_points(space):
            if not has_draws(point):
                with problems.noted():
                    found.append(self.checked(point))
                continue
            with suppress(ConfigError):
                known = {key: x for key, x in point.items() if not has_draws(x)}
                found.append(self.plan(known).settings())
        problems.refuse()
        return found

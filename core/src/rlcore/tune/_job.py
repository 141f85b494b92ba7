"""What all trials of a sweep have in common, and how each one's settings are checked."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rlcore._base.errors import ConfigError, Problems
from rlcore._format.checkpoint import open_checkpoint
from rlcore._settings.base import Settings
from rlcore._training.setup import checked_settings, settings_of
from rlcore._training.stop import Stop
from rlcore.interfaces.algorithm import Algorithm
from rlcore.tune._space import from_tune, grid_points, has_draws


def _alone(config: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    return [config]


@dataclass(frozen=True)
class Job:
    algorithm: Algorithm
    limits: Mapping[str, Any]
    """The stop. Trials apply it themselves, since each may have its own window of episodes."""
    layers: Callable[[Mapping[str, Any]], Sequence[Mapping[str, Any]]] = _alone
    """The layers of settings that a trial's config stands for."""

    def settings(self, config: Mapping[str, Any], *later: Mapping[str, Any]) -> Settings:
        return settings_of(self.algorithm, *self.layers(from_tune(config)), *later)

    def stop(self, settings: Settings) -> Stop:
        return Stop(self.limits, settings, self.algorithm)

    def checked(self, config: Mapping[str, Any]) -> Settings:
        """A trial's settings, after every check that needs no environment and no framework."""
        settings = checked_settings(self.algorithm, self.limits, *self.layers(from_tune(config)))
        if settings.initial_weights is not None:
            open_checkpoint(settings.initial_weights)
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
                found.append(self.settings({k: x for k, x in point.items() if not has_draws(x)}))
        problems.refuse()
        return found

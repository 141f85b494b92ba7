"""From given settings to the spec of a run, before any worker starts."""

import dataclasses
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

from rlcore._actors.subprocess_actor import Subprocess
from rlcore._base.errors import Problems
from rlcore._config.layers import merged
from rlcore._config.validation import examined
from rlcore._envs.factory import EnvFactory
from rlcore._rollout.spec import Blueprint, resolve_blueprint
from rlcore._settings.base import Settings
from rlcore._training.stop import Stop
from rlcore.interfaces.algorithm import Algorithm


class _Probe:
    def __init__(self, env: EnvFactory) -> None:
        self._envs = env.open(1)

    def spaces(self) -> tuple[Any, Any]:
        return self._envs.observation_space, self._envs.action_space

    def close(self) -> None:
        self._envs.close()


def _env_spaces(blueprint: Blueprint, env: EnvFactory) -> tuple[Any, Any]:
    if env.is_stock or not blueprint.settings.num_workers:
        with closing(_Probe(env)) as probe:
            return probe.spaces()
    # With remote workers, the driver makes none of a user's environments.
    with closing(Subprocess(partial(_Probe, env), blueprint.users_code())) as child:
        spaces: tuple[Any, Any] = child.call("spaces")
        return spaces


def set_up(blueprint: Blueprint, saved: tuple[Any, Any] | None) -> Blueprint:
    """Without an environment, the spaces are those of the run's `saved` policy."""
    setup = blueprint.algorithm.setup
    if setup is None:
        return blueprint
    spaces = _env_spaces(blueprint, blueprint.env) if blueprint.env else saved
    return dataclasses.replace(blueprint, setup=setup(blueprint.settings, spaces))


def checked_settings(
    algorithm: Algorithm, stop: Mapping[str, Any] | None, *layers: Mapping[str, Any] | None
) -> Settings:
    """The settings, or one error with all that is wrong in them, their names and the stop."""
    problems = Problems()
    settings = examined(
        algorithm.settings, merged(algorithm.settings, [algorithm.base_layer(), *layers]), problems
    )
    with problems.noted():
        # Choosing among the installed frameworks would import one.
        named = settings.model_copy(update={"framework": settings.framework or "numpy"})
        resolve_blueprint(algorithm, named, training=True)
    with problems.noted():
        Stop(stop, settings, algorithm)
    problems.refuse()
    return settings

"""Run an algorithm's `setup`, which needs the environment's spaces before any worker exists."""

import dataclasses
from contextlib import closing
from functools import partial
from typing import Any

from rlcore._blueprint import Blueprint
from rlcore._envs.factory import EnvFactory
from rlcore._remote.subprocess_actor import Subprocess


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

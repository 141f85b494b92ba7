"""From given settings to the spec of a run, before any worker starts."""

import secrets
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from rlcore._actors.local import LocalActor
from rlcore._actors.supervisor import Supervisor
from rlcore._base.errors import ConfigError, Problems
from rlcore._base.nests import map_leaves
from rlcore._config.addons import adapted, schema_of, wanted_addons
from rlcore._config.layers import merged, resolve_settings
from rlcore._config.validation import examined
from rlcore._envs.factory import resolve_env
from rlcore._plugins.references import load_reference
from rlcore._policy.spec import PolicySpec, choose_backend
from rlcore._rollout.sources import env_source
from rlcore._rollout.spec import RunSpec
from rlcore._settings.base import Settings
from rlcore._settings.multiagent import GAME_KEYS, MultiAgentSettings, is_reference
from rlcore._training.stop import Stop
from rlcore._training.tracking import asked_for
from rlcore.interfaces.actors import ActorSpec
from rlcore.interfaces.algorithm import Algorithm
from rlcore.interfaces.source import Source


def settings_of(algorithm: Algorithm, *layers: Mapping[str, Any] | None) -> Settings:
    return resolve_settings(schema_of(algorithm), *layers)


def resolve_multiagent(settings: Settings) -> MultiAgentSettings:
    def loaded(value: Any) -> Any:
        if is_reference(value) and not callable(value := load_reference(value)):
            raise ConfigError(f"multiagent names {value!r:.80}, which is no function.")
        return value

    teams = settings.multiagent
    policies = {key: loaded(entry) for key, entry in teams.policies.items()}
    mapping = loaded(teams.policy_mapping_fn)
    return teams.model_copy(update={"policies": policies, "policy_mapping_fn": mapping})


def resolve_run(algorithm: Algorithm, settings: Settings) -> RunSpec:
    """Look up every name in the settings, and fix the framework and the seed."""
    problems, addons = Problems(), wanted_addons(algorithm, settings)
    with problems.noted():
        algorithm = adapted(algorithm, settings)
    with problems.noted():
        policy = PolicySpec.resolve(algorithm, settings)
    with problems.noted():
        env = None if settings.env is None else resolve_env(settings)
    if settings.env is None and algorithm.source is None:
        problems.add(f"{algorithm.name} needs an environment. Give `env`, or --env.")
    with problems.noted():
        callbacks = map_leaves(load_reference, settings.callbacks, (list,), only=str)
    with problems.noted():
        asked_for(settings)
    teams = settings.multiagent
    with problems.noted():
        teams = resolve_multiagent(settings)
    if algorithm.source and (given := [key for key in GAME_KEYS if getattr(teams, key)]):
        problems.add(f"multiagent.{given[0]} needs a game, and {algorithm.name} plays none.")
    if algorithm.source and settings.vectorization_mode == "async":
        problems.add(f"{algorithm.name} has a source of its own. Remove vectorization_mode.")
    with problems.noted():
        backend = choose_backend(settings.framework)
    problems.refuse()
    seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
    settings = settings.model_copy(update={"framework": backend.name, "seed": seed})
    policy = replace(policy, settings=settings, backend=backend)
    return RunSpec(policy, env, callbacks, None, teams, addons=addons)


def checked_settings(
    algorithm: Algorithm, stop: Any, *layers: Mapping[str, Any] | None
) -> Settings:
    """The settings, or one error with all that is wrong in them, their names and the stop."""
    problems, schema = Problems(), schema_of(algorithm)
    settings = examined(schema, merged(schema, layers), problems)
    with problems.noted():
        # Choosing among the installed frameworks would import one.
        named = settings.model_copy(update={"framework": settings.framework or "numpy"})
        resolve_run(algorithm, named)
    with problems.noted():
        Stop(stop, settings, algorithm)
    problems.refuse()
    return settings


def _one_env(spec: RunSpec, generation: int = 0) -> Source:
    return env_source(spec.context(0, 0, 0, episodes=1))


def set_up(spec: RunSpec, saved: tuple[Any, Any] | None, supervisor: Supervisor) -> RunSpec:
    """Run the algorithm's `setup`, on the environment's spaces or else the `saved` policy's."""
    if (setup := spec.policy.algorithm.setup) is None:
        return spec
    if spec.env:
        probe = ActorSpec("environment", 0, partial(_one_env, spec), remote=False)
        # With remote workers, the driver makes none of a user's environments.
        is_apart = spec.settings.num_workers and not spec.env.is_stock
        with closing(supervisor.start_child(probe) if is_apart else LocalActor(probe)) as actor:
            saved = next(iter(actor.call("spaces_by_policy").values()))[:2]
    return replace(spec, setup=setup(spec.settings, saved))

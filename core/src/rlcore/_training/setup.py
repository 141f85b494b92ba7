"""From given settings to the spec of a run, before any worker starts."""

import secrets
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from rlcore._actors.local import LocalActor
from rlcore._actors.supervisor import Supervisor
from rlcore._base.errors import Problems
from rlcore._config.layers import merged, resolve_settings
from rlcore._config.validation import examined
from rlcore._envs.factory import EnvFactory, resolve_env
from rlcore._plugins.references import load_reference
from rlcore._policy.spec import PolicySpec, choose_backend
from rlcore._rollout.sampler import Sampler
from rlcore._rollout.spec import RunSpec
from rlcore._settings.base import Settings
from rlcore._training.stop import Stop
from rlcore.interfaces.actors import ActorSpec
from rlcore.interfaces.algorithm import Algorithm
from rlcore.interfaces.policy import DEFAULT_POLICY_ID
from rlcore.interfaces.source import SourceContext


def settings_of(algorithm: Algorithm, *layers: Mapping[str, Any] | None) -> Settings:
    return resolve_settings(algorithm.settings, algorithm.base_layer(), *layers)


def resolve_run(algorithm: Algorithm, settings: Settings) -> RunSpec:
    """Look up every name in the settings, and fix the framework and the seed."""
    problems = Problems()
    with problems.noted():
        policy = PolicySpec.resolve(algorithm, settings)
    with problems.noted():
        env = None if settings.env is None else resolve_env(settings)
    if settings.env is None and algorithm.source is None:
        problems.add(f"{algorithm.name} needs an environment. Give `env`, or --env.")
    callbacks = settings.callbacks
    with problems.noted():
        callbacks = load_reference(callbacks) if isinstance(callbacks, str) else callbacks
    with problems.noted():
        backend = choose_backend(settings.framework)
    problems.refuse()
    seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
    settings = settings.model_copy(update={"framework": backend.name, "seed": seed})
    return RunSpec(replace(policy, settings=settings, backend=backend), env, callbacks)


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
        resolve_run(algorithm, named)
    with problems.noted():
        Stop(stop, settings, algorithm)
    problems.refuse()
    return settings


def _one_env(env: EnvFactory, generation: int = 0) -> Sampler:
    return Sampler(SourceContext(Settings.model_construct(), env, 0, 0, 0))


def set_up(spec: RunSpec, saved: tuple[Any, Any] | None, supervisor: Supervisor) -> RunSpec:
    """Run the algorithm's `setup`, on the environment's spaces or else the `saved` policy's."""
    if (setup := spec.policy.algorithm.setup) is None:
        return spec
    if spec.env:
        probe = ActorSpec("environment", 0, partial(_one_env, spec.env), remote=False)
        # With remote workers, the driver makes none of a user's environments.
        is_apart = spec.settings.num_workers and not spec.env.is_stock
        with closing(supervisor.start_child(probe) if is_apart else LocalActor(probe)) as actor:
            saved = actor.call("spaces_by_policy")[DEFAULT_POLICY_ID][:2]
    return replace(spec, setup=setup(spec.settings, saved))

"""A saved policy on its own: no trainer, no Ray, and for MLPs and LSTMs no framework."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlcore._config.addons import wanted_addons
from rlcore._envs.factory import resolve_env
from rlcore._format.checkpoint import Checkpoint, open_checkpoint
from rlcore._plugins import host
from rlcore._policy.acting import ActingPolicy
from rlcore._policy.architecture import Architecture
from rlcore._policy.spec import PolicySpec
from rlcore._rollout.spec import RunSpec
from rlcore._settings.schedule import Clock
from rlcore._training.saved_settings import (
    ACTING_KEYS,
    restored_settings,
    saved_algorithm,
)
from rlcore._training.setup import resolve_multiagent
from rlcore.interfaces.exploration import ExplorationContext


def load_run(
    checkpoint: Checkpoint,
    config: Mapping[str, Any] | None,
    trust: bool,
    algorithm: Any = None,
    with_env: bool = False,
) -> RunSpec:
    """As much of a saved run as acting needs, and its environment if `with_env`."""
    found = saved_algorithm(checkpoint, algorithm)
    checkpoint.say_if_untrained()
    only = (
        *ACTING_KEYS,
        *("env", "env_config", "env_schedule", "wrappers", "multiagent") * with_env,
    )
    settings = restored_settings(checkpoint, found, config, trust=trust, only=only)
    if config and config.get("framework"):
        host.require("backend", config["framework"])
    env = resolve_env(settings) if with_env and settings.env is not None else None
    spec = RunSpec(PolicySpec.resolve(found, settings), env, addons=wanted_addons(found, settings))
    return replace(spec, multiagent=resolve_multiagent(settings)) if with_env else spec


def saved_policy(checkpoint: Checkpoint, spec: RunSpec) -> ActingPolicy:
    """The one that `checkpoint` is a view of. Only a custom model makes this load a backend."""
    key = str(checkpoint.policy_id)
    architecture = Architecture(spec.of(key), checkpoint.spaces(), None, key)
    context = ExplorationContext(architecture.spaces)
    policy = ActingPolicy(architecture, context, None, Clock(checkpoint.timestep))
    policy.env, policy.explores = spec.env, False
    policy.set_weights(checkpoint.arrays("weights"))
    return policy


def load_policy(
    path: str | os.PathLike[str],
    config: Mapping[str, Any] | None = None,
    *,
    trust: bool = False,
    algorithm: Any = None,
    with_env: bool = False,
    policy_id: str | None = None,
) -> ActingPolicy:
    """Open the policy of a checkpoint, a run folder's latest, or `RUN/best`. It acts greedily.

    `config` supplies what the checkpoint could not hold, and wins over it. `trust` lets the
    checkpoint import the modules that it names. `with_env` also resolves the environment, which
    the policy's `env` then makes. `policy_id` picks one of several.
    """
    checkpoint = open_checkpoint(path).of(policy_id)
    return saved_policy(checkpoint, load_run(checkpoint, config, trust, algorithm, with_env))

"""A saved policy on its own: no trainer, no Ray, and for MLPs and LSTMs no framework."""

import os
from collections.abc import Mapping
from typing import Any

from rlcore._data.spaces import Spaces
from rlcore._format.checkpoint import Checkpoint, open_checkpoint
from rlcore._plugins import host
from rlcore._policy.acting import ActingPolicy
from rlcore._policy.architecture import Architecture
from rlcore._rollout.spec import resolve_blueprint
from rlcore._training.saved_settings import (
    ACTING_KEYS,
    restored_settings,
    saved_algorithm,
    saved_spaces,
)
from rlcore.interfaces.exploration import ExplorationContext


def saved_architecture(
    checkpoint: Checkpoint,
    config: Mapping[str, Any] | None,
    trust: bool,
    algorithm: Any = None,
    with_env: bool = False,
) -> Architecture:
    """The checkpoint's networks. Only a custom model makes this load a backend."""
    found = saved_algorithm(checkpoint, algorithm)
    only = (*ACTING_KEYS, "env", "env_config", "wrappers") if with_env else ACTING_KEYS
    settings = restored_settings(checkpoint, found, config, trust=trust, only=only)
    if config and config.get("framework"):
        host.require("backend", config["framework"])
    blueprint = resolve_blueprint(found, settings, training=False, with_env=with_env)
    spaces = Spaces(*saved_spaces(checkpoint), settings)
    return Architecture(blueprint, spaces, threads=None)


def load_policy(
    path: str | os.PathLike[str],
    config: Mapping[str, Any] | None = None,
    *,
    trust: bool = False,
    algorithm: Any = None,
    with_env: bool = False,
) -> ActingPolicy:
    """Open the policy of a checkpoint, or of a run folder's latest. It acts greedily by default.

    `config` supplies what the checkpoint could not hold, and wins over it. `trust` lets the
    checkpoint import the modules that it names. `with_env` also resolves the environment, which
    the policy's `env` then makes.
    """
    checkpoint = open_checkpoint(path)
    architecture = saved_architecture(checkpoint, config, trust, algorithm, with_env)
    policy = ActingPolicy(
        architecture, ExplorationContext(architecture.spaces), None, explores=False
    )
    policy.set_weights(checkpoint.arrays("weights"))
    policy.timestep = checkpoint.data["policy"]["timestep"]
    return policy

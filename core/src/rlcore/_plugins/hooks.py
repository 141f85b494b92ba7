"""The hooks that a plugin module implements.

Each returns `{name: "module:Object"}`. A reference is imported only when its name is used, so keep
the plugin module itself light. An object may stand in a reference's place.
"""

from collections.abc import Mapping
from typing import Any

import pluggy

INTERFACE_VERSION = 1
"""A plugin states the version it was built for as `RLCORE_INTERFACE`."""

hookimpl = pluggy.HookimplMarker("rlcore")
"""It marks a function of a plugin's module as one of the hooks."""
_hookspec = pluggy.HookspecMarker("rlcore")


@_hookspec
def rlcore_algorithms() -> Mapping[str, Any] | None:
    """`Algorithm` records."""


@_hookspec
def rlcore_backends() -> Mapping[str, Any] | None:
    """`Backend` classes, for `framework`."""


@_hookspec
def rlcore_models() -> Mapping[str, Any] | None:
    """Custom models, for `model.custom_model`."""


@_hookspec
def rlcore_parts() -> Mapping[str, Any] | None:
    """`Part` classes, for `encoder`, `convolutions`, `mlp` and `memory` under `model`."""


@_hookspec
def rlcore_codecs() -> Mapping[str, Any] | None:
    """`ObservationCodec` classes. Every run imports them, to learn their settings."""


@_hookspec
def rlcore_explorations() -> Mapping[str, Any] | None:
    """`Exploration` classes, for `exploration_config.type`."""


@_hookspec
def rlcore_optimizers() -> Mapping[str, Any] | None:
    """`Optimizer` classes, for `Algorithm.optimizer`."""


@_hookspec
def rlcore_worker_sets() -> Mapping[str, Any] | None:
    """`RolloutWorkerSet` classes, for `Algorithm.worker_set`."""


@_hookspec
def rlcore_policy_types() -> Mapping[str, Any] | None:
    """`Policy` classes, for `Algorithm.policy`."""


@_hookspec
def rlcore_addons() -> Mapping[str, Any] | None:
    """`AddOn` classes. Every run imports them, to learn their settings."""


@_hookspec
def rlcore_environments() -> Mapping[str, Any] | None:
    """Environment classes or callables, for `env`.

    Under a pattern of ids: an `EnvFamily`, or a function that turns an id into such a callable.
    """


@_hookspec
def rlcore_adapters() -> Mapping[str, Any] | None:
    """Functions that make other libraries' environments Gymnasium's, by their base class's package.

    Each gets the class, or what a user's function has returned, and the `env_config`.
    """


@_hookspec
def rlcore_sources() -> Mapping[str, Any] | None:
    """`Source` classes for environments that are not Gymnasium's, by their base class's package.

    Each is built from a `SourceContext` and the first environment, which it then owns. For a
    `VectorEnv` it is a `Sampler`, and gets the `EnvBatch`.
    """


@_hookspec
def rlcore_trackers() -> Mapping[str, Any] | None:
    """`Tracker` classes, for `trackers`."""


@_hookspec
def rlcore_commands() -> Mapping[str, Any] | None:
    """Functions with Typer annotations, which become `rlcore NAME`."""


@_hookspec
def rlcore_extensions() -> Mapping[str, Any] | None:
    """Functions that add flags to `train`, `resume` or `evaluate`, or take it over.

    Each is named for its command, as `train.seeds` is. See `rlcore.tools`.
    """


@_hookspec
def rlcore_dialects() -> Mapping[str, Any] | None:
    """`Dialect` classes, for other libraries' settings."""

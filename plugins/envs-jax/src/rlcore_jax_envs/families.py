"""Ids such as gymnax/CartPole-v1, and what `env_config` gives an environment's constructor."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from rlcore import ConfigError
from rlcore.api import suggest
from rlcore.tools import require_package

LIMIT = "max_episode_steps"


def named(name: str) -> Callable[..., Any]:
    """The library is imported only where an environment is made: Jumanji's import starts XLA."""
    import_module("jax")  # The trainer then has the JAX backend settle its threads first.
    if name.startswith("jumanji/"):
        require_package("jumanji", "./plugins/envs-jax[jumanji]", f"The environment {name}")
    return partial(_make, name)


def _make(name: str, config: Any) -> Any:
    share_machine()
    family, _, own = name.partition("/")
    adapter = import_module(f"rlcore_jax_envs.from_{family}")
    if own not in (known := adapter.ids()):
        hint = suggest(own, known) or f" It has {', '.join(sorted(known))}."
        raise ConfigError(f"{family} has no environment {own!r}.{hint}")
    return adapter.adapt(adapter.constructor(own), config)


def share_machine() -> None:
    """Where no JAX learner has chosen, XLA would take every core and most of each GPU's memory."""
    os.environ.setdefault("PJRT_NPROC", "1")
    if not {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"} & os.environ.keys():
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def constructed(
    make: Callable[..., Any], config: Mapping[str, Any], others: Callable[[Any], Collection[str]]
) -> Any:
    """Call `make` with the keys that it names. The rest must be `others` of its result."""
    signature = inspect.signature(make)
    names = [x.name for x in signature.parameters.values() if x.kind != x.VAR_KEYWORD]
    takes_all = len(names) < len(signature.parameters)
    given = {key: x for key, x in config.items() if key in names or (takes_all and key != LIMIT)}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise ConfigError(f"env_config does not suit the environment: {error}.") from None
    env = make(**given)
    known = [*names, *others(env), LIMIT]
    for key in (key for key in config if key not in given and key not in known):
        hint = suggest(str(key), known) or f" It has {', '.join(known)}."
        raise ConfigError(f"env_config: {type(env).__name__} has no parameter {key!r}.{hint}")
    return env

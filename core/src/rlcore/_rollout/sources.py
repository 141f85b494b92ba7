"""Pick the source that suits a run's environment."""

import random
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from rlcore._base.errors import ConfigError
from rlcore._base.machine import usable_cores
from rlcore._envs.factory import other_kind
from rlcore._envs.layers import layers, members
from rlcore._plugins import host
from rlcore._rollout.independence import check_independent
from rlcore._rollout.sampler import Sampler
from rlcore._settings.multiagent import GAME_KEYS
from rlcore.interfaces.source import Source, SourceContext


def env_source(context: SourceContext) -> Source:
    """Only an environment that has been made shows its kind, so this runs on the workers."""
    settings, index, env = context.settings, context.worker_index, context.env
    count = settings.num_envs_per_worker
    threads = max(int(settings.num_cpus_per_worker), 1) if index else usable_cores()
    if episodes := context.evaluation_episodes:
        env, count, threads = env.for_playing(), min(count, episodes), 1
    if settings.vectorization_mode == "async":
        from rlcore._rollout.async_envs import AsyncEnvs

        return _sampler(context, AsyncEnvs(replace(context, env=env), count), Sampler)
    streams = random.getstate(), np.random.get_state()  # noqa: NPY002
    first = env.first(count, index, threads)
    offer = host.find("source", package) if (package := other_kind(first)) else None
    if offer and not isinstance(first, VectorEnv):
        source: Source = offer.load()(replace(context, env=env), first)
        return source
    if not package and _is_spent_on_a_check(replace(context, env=env), first, count):
        random.setstate(streams[0])
        np.random.set_state(streams[1])  # noqa: NPY002
        first = None
    envs = env.open(count, index, threads, first)
    return _sampler(context, envs, offer.load() if offer else Sampler)


def _sampler(context: SourceContext, envs: Any, kind: type[Sampler]) -> Sampler:
    settings, env = context.settings, context.env
    if given := [key for key in GAME_KEYS if getattr(settings.multiagent, key)]:
        envs.close()
        raise ConfigError(f"multiagent.{given[0]} needs a game, and {env.name} has one agent.")
    return kind(context, envs)


def _is_spent_on_a_check(context: SourceContext, first: Any, count: int) -> bool:
    """Spare instances take the check, since an environment may keep things between episodes."""
    env, is_vector = context.env, isinstance(first, VectorEnv)
    kinds = [type(layer).__module__ for layer in layers(members(first)[0])]
    is_known = all(kind.startswith(("gymnasium.", "rlcore.")) for kind in kinds)
    if is_known or env.checks or (len(members(first)) if is_vector else count) < 2:
        return False
    made = env.several(2, context.worker_index, first)
    try:
        check_independent(context, members(first)[:2] if is_vector else made)
    finally:
        for each in made:
            with suppress(Exception):  # The run's own will fail to close too, and be reported.
                each.close()
    env.checks.add("independence")
    return True

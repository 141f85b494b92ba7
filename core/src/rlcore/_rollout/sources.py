"""Pick the source that suits a run's environment."""

from dataclasses import replace

from rlcore._base.errors import ConfigError
from rlcore._base.machine import usable_cores
from rlcore._envs.factory import other_kind
from rlcore._plugins import host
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
    first = env.first(count, index, threads)
    if (package := other_kind(first)) and (offer := host.find("source", package)):
        source: Source = offer.load()(replace(context, env=env), first)
        return source
    envs = env.open(count, index, threads, first)
    if given := [key for key in GAME_KEYS if getattr(settings.multiagent, key)]:
        envs.close()
        raise ConfigError(f"multiagent.{given[0]} needs a game, and {env.name} has one agent.")
    return Sampler(context, envs)

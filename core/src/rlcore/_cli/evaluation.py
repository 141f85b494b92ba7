"""What `rlcore evaluate` was asked to do, and how it does it on its own."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlcore._actors.supervisor import Supervisor
from rlcore._base.errors import ConfigError
from rlcore._base.nests import map_leaves, set_dotted
from rlcore._base.timers import Timers
from rlcore._cli import options
from rlcore._cli.idle_settings import refuse_idle
from rlcore._format.checkpoint import Checkpoint, damage_reported, open_checkpoint
from rlcore._format.logs import numbers_of
from rlcore._format.values import Unavailable, decode
from rlcore._plugins.references import load_reference
from rlcore._policy.acting import ActingPolicy
from rlcore._rollout.callbacks import SUCCESS
from rlcore._rollout.sources import env_source
from rlcore._rollout.spec import RunSpec
from rlcore._settings.base import Settings
from rlcore._settings.section import plain_copy
from rlcore._training.evaluation import Evaluator
from rlcore._training.loading import load_run, saved_policy
from rlcore._training.saved_settings import restored_settings
from rlcore._training.setup import set_up
from rlcore.interfaces.source import Source

_ACTING = (
    "env env_config wrappers observation_keys env_schedule evaluation_task native_vector_env "
    "num_envs_per_worker evaluation_max_episode_steps callbacks info_keys multiagent framework "
    "precision compile vectorization_mode"
).split()


@dataclass(frozen=True)
class Evaluation:
    """The request that an extension of `evaluate` is given."""

    folder: Path
    config: dict[str, Any]
    """The settings that were given, which win over the saved ones."""
    episodes: int
    seed: int | None
    explore: bool
    trust: bool
    policy_id: str | None
    emit: options.Emit
    """With --json, what prints a value as one line."""

    def run(self, label: str = "") -> dict[str, Any]:
        """Play, print the result with `label` before each line of text, and return it."""
        checkpoint = open_checkpoint(self.folder)
        spec, policies = self._loaded(checkpoint)
        spec = replace(spec, callbacks=_callbacks(checkpoint, spec, self.config, self.trust))
        supervisor = Supervisor(spec.settings, spec.users_code(), Timers(), ())
        if spec.policy.algorithm.source_plays:
            spec = set_up(spec, checkpoint.spaces()[:2], supervisor)
        evaluator = Evaluator(spec, policies, supervisor, beside_training=False)
        result = evaluator.evaluate(self.episodes, self.seed, self.explore)
        callbacks, saved = spec.bound_callbacks(0), checkpoint.data.get("callbacks", {})
        with damage_reported(checkpoint.folder):
            for name in callbacks.keepers.keys() & saved.keys():
                state = decode(saved[name], checkpoint.arrays("callbacks"), Unavailable)
                callbacks.keepers[name][1](state)
        try:
            callbacks.call("on_evaluate_end", None, result)
        except AttributeError as error:
            if "'NoneType' object" not in str(error):
                raise
            print(f"on_evaluate_end has no trainer here, and stopped: {error}.", file=sys.stderr)
        added = {k: result.get(k) for x in spec.addons.values() for k in x.result_keys}
        self.emit(result) if self.emit else _print(result, numbers_of(added), label)
        return result

    def one_episode(self, **env_config: Any) -> tuple[Source, dict[str, ActingPolicy], int]:
        """What a tool needs to play one itself: a source to close, the policies by id, and a seed.

        The environment gets `env_config` too, if it takes those options.
        """
        spec, policies = self._loaded(open_checkpoint(self.folder))
        if spec.env is None:
            raise ConfigError("Playing an episode needs an environment. Give --env.")
        seed = (spec.settings.seed or 0) if self.seed is None else self.seed
        context, rng = spec.context(0, 0, seed, episodes=1), np.random.default_rng(seed)
        for policy in policies.values():
            policy.acting_rng, policy.explores = rng, self.explore
        env = replace(spec.env, config=spec.env.config | env_config)
        try:
            return env_source(replace(context, env=env)), policies, seed
        except (ConfigError, TypeError):  # Any mistake but in those options shows again.
            return env_source(context), policies, seed

    def _loaded(self, checkpoint: Checkpoint) -> tuple[RunSpec, dict[str, ActingPolicy]]:
        config, trust, policy = plain_copy(self.config), self.trust, self.policy_id
        if policy:
            set_dotted(config, "multiagent.policies_to_train", checkpoint.of(policy).policy_id)
        spec = load_run(checkpoint, config, trust, with_env=True)
        if policy and len(checkpoint.policy_ids) > 1 and not spec.multiagent.opponent:
            raise ConfigError("--policy picks who meets the --opponent. Without one, all play.")
        own = [key for key, saved in checkpoint.data["policies"].items() if "config" in saved]
        spec = replace(spec, own={x: load_run(checkpoint.of(x), config, trust).policy for x in own})
        acting = _ACTING + ["seed"] * (self.seed is None) + ["exploration_config"] * self.explore
        if spec.policy.algorithm.source_plays:  # Its source may read any setting of its own.
            acting += sorted(spec.settings.keyed_fields().keys() - Settings.keyed_fields().keys())
        refuse_idle(spec.settings, config, acting)
        return spec, {key: saved_policy(checkpoint.of(key), spec) for key in checkpoint.policy_ids}


def _callbacks(checkpoint: Checkpoint, spec: RunSpec, config: dict[str, Any], trust: bool) -> Any:
    """A policy plays without them, so saved ones that cannot be loaded are left out."""
    algorithm, only = spec.policy.algorithm, ["callbacks"]
    try:
        named = restored_settings(checkpoint, algorithm, config, trust=trust, only=only).callbacks
        return map_leaves(load_reference, named, (list,), only=str)
    except ConfigError as error:
        if "callbacks" in config:
            raise
        print(f"The run's callbacks are left out. {error}", file=sys.stderr)
        return None


def _print(result: dict[str, Any], added: dict[str, float], prefix: str) -> None:
    mean, low, high = (result[f"episode_reward_{key}"] for key in ("mean", "min", "max"))
    lines = [
        f"episode_reward_mean {mean:.2f} over {result['episodes']} episodes "
        f"({low:.2f} to {high:.2f})",
        f"episode_len_mean {result['episode_len_mean']:.1f}",
    ]
    shares = result.get("policy_reward_mean", {})
    lines += [f"policy_reward_mean/{key} {value:.2f}" for key, value in shares.items()]
    for key, value in result["custom_metrics"].items():
        if key.endswith("_mean"):
            lines.append(f"{'success_rate' if key == f'{SUCCESS}_mean' else key} {value:.4g}")
    lines += [f"{key} {value:.4g}" for key, value in added.items()]
    print(*(prefix + line for line in lines), sep="\n")

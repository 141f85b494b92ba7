"""`rlcore evaluate`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from rlcore._actors.supervisor import Supervisor
from rlcore._base.errors import ConfigError
from rlcore._base.machine import numpy_threads
from rlcore._base.nests import map_leaves, set_dotted
from rlcore._base.timers import Timers
from rlcore._cli import options
from rlcore._cli.idle_settings import refuse_idle
from rlcore._cli.seeds import seed_folders
from rlcore._config.experiment import parse_assignments
from rlcore._extras.seed_statistics import interquartile_mean, interval
from rlcore._format.checkpoint import Checkpoint, checkpoint_folders, open_checkpoint
from rlcore._plugins.references import load_reference
from rlcore._rollout.callbacks import SUCCESS
from rlcore._rollout.spec import RunSpec
from rlcore._settings.base import Settings
from rlcore._training.evaluation import Evaluator
from rlcore._training.loading import load_run, saved_policy
from rlcore._training.saved_settings import restored_settings
from rlcore._training.setup import set_up

_ACTING = (
    "env env_config wrappers observation_keys env_schedule evaluation_task native_vector_env "
    "num_envs_per_worker evaluation_max_episode_steps callbacks info_keys multiagent framework "
    "precision compile"
).split()


def evaluate(
    folder: options.Folder,
    env: options.Env = None,
    episodes: Annotated[int, typer.Option(min=1, help="How many to play.")] = 10,
    seed: Annotated[int | None, typer.Option(min=0, help="Seeds the episodes.")] = None,
    video: Annotated[Path | None, typer.Option(help="Also film an episode: .mp4 or .gif.")] = None,
    explore: Annotated[bool, typer.Option("--explore", help="Act as in training.")] = False,
    set_: options.Set = None,
    trust: options.Trust = False,
    json: options.Json = False,
    opponent: Annotated[
        str | None, typer.Option(metavar="random|DIR", help="Takes a game's other seats.")
    ] = None,
    policy: options.PolicyId = None,
) -> None:
    """Play fresh episodes with a saved policy, greedily.

    \b
    Example:
      rlcore evaluate runs/first --episodes 20 --video first.mp4
    """
    config = parse_assignments("--set", set_ or (), nest=True) | ({"env": env} if env else {})
    if opponent:
        set_dotted(config, "multiagent.opponent", opponent)
    seeds = seed_folders(Path(folder).expanduser())
    if seeds and video:
        raise ConfigError(f"--video films one run. Name it, as in {next(iter(seeds.values()))}.")

    def evaluated(run: Path) -> dict[str, Any]:
        checkpoint = open_checkpoint(run)
        spec = _spec(checkpoint, config, trust, policy)
        acting = _ACTING + ["seed"] * (seed is None) + ["exploration_config"] * explore
        if spec.policy.algorithm.source_plays:  # Its source may read any setting of its own.
            acting += sorted(spec.settings.keyed_fields().keys() - Settings.keyed_fields().keys())
        refuse_idle(spec.settings, config, acting)
        spec = replace(spec, callbacks=_callbacks(checkpoint, spec, config, trust))
        policies = {key: saved_policy(checkpoint.of(key), spec) for key in checkpoint.policy_ids}
        if video:
            from rlcore._extras.video import film

            film(spec, policies, video.expanduser(), seed, explore)
        supervisor = Supervisor(spec.settings, spec.users_code(), Timers(), ())
        if spec.policy.algorithm.source_plays:
            spec = set_up(spec, checkpoint.spaces()[:2], supervisor)
        evaluator = Evaluator(spec, policies, supervisor, beside_training=False)
        result = evaluator.evaluate(episodes, seed, explore)
        try:
            spec.bound_callbacks(0).call("on_evaluate_end", None, result)
        except AttributeError as error:
            if "'NoneType' object" not in str(error):
                raise
            print(f"on_evaluate_end has no trainer here, and stopped: {error}.", file=sys.stderr)
        return result

    with options.json_lines(json) as emit, numpy_threads(1):
        if not seeds:
            (emit or _print)(evaluated(folder))
            if video and not emit:
                print(f"The video is in {video}")
            return
        means = []
        for number, run in seeds.items():
            if not checkpoint_folders(run):
                print(f"{run} is left out: it has no checkpoint.", file=sys.stderr)
                continue
            result = evaluated(run)
            means.append(result["episode_reward_mean"])
            emit({"seed": number} | result) if emit else _print(result, f"seed {number}  |  ")
        if not means:
            raise ConfigError(f"No seed in {folder} has a checkpoint.")
        if len(means) > 1 and not emit:
            middle, (low, high) = interquartile_mean(np.array(means)), interval(np.array(means))
            print(f"Interquartile mean {middle:.2f} (95% interval {low:.2f} to {high:.2f})")


def _spec(
    checkpoint: Checkpoint, config: dict[str, Any], trust: bool, policy: str | None
) -> RunSpec:
    if policy:
        set_dotted(config, "multiagent.policies_to_train", checkpoint.of(policy).policy_id)
    spec = load_run(checkpoint, config, trust, with_env=True)
    if policy and len(checkpoint.policy_ids) > 1 and not spec.multiagent.opponent:
        raise ConfigError("--policy picks who meets the --opponent. Without one, all play.")
    own = [key for key, saved in checkpoint.data["policies"].items() if "config" in saved]
    return replace(spec, own={x: load_run(checkpoint.of(x), config, trust).policy for x in own})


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


def _print(result: dict[str, Any], prefix: str = "") -> None:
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
    print(*(prefix + line for line in lines), sep="\n")

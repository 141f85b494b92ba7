"""`rlcore evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from rlcore._actors.supervisor import Supervisor
from rlcore._base.errors import ConfigError
from rlcore._base.machine import numpy_threads
from rlcore._base.nests import set_dotted
from rlcore._base.timers import Timers
from rlcore._cli import options
from rlcore._config.experiment import parse_assignments
from rlcore._format.checkpoint import open_checkpoint
from rlcore._training.evaluation import Evaluator
from rlcore._training.loading import load_run, saved_policy
from rlcore._training.setup import set_up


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
    with options.json_lines(json) as emit, numpy_threads(1):
        checkpoint = open_checkpoint(folder)
        if opponent:
            set_dotted(config, "multiagent.opponent", opponent)
        if policy:
            set_dotted(config, "multiagent.policies_to_train", checkpoint.of(policy).policy_id)
        spec = load_run(checkpoint, config, trust, with_env=True)
        if policy and len(checkpoint.policy_ids) > 1 and not spec.multiagent.opponent:
            raise ConfigError("--policy picks who meets the --opponent. Without one, all play.")
        views = {key: checkpoint.of(key) for key in checkpoint.policy_ids}
        own = [key for key in views if "config" in checkpoint.data["policies"][key]]
        spec = replace(spec, own={key: load_run(views[key], config, trust).policy for key in own})
        policies = {key: saved_policy(view, spec) for key, view in views.items()}
        if video:
            from rlcore._extras.video import film

            film(spec, policies, video.expanduser(), seed, explore)
        supervisor = Supervisor(spec.settings, spec.users_code(), Timers(), ())
        if spec.policy.algorithm.source_plays:
            spec = set_up(spec, checkpoint.spaces()[:2], supervisor)
        evaluator = Evaluator(spec, policies, supervisor, beside_training=False)
        result = evaluator.evaluate(episodes, seed, explore)
        if emit:
            emit(result)
            return
        mean, low, high = (result[f"episode_reward_{key}"] for key in ("mean", "min", "max"))
        print(f"episode_reward_mean {mean:.2f} over {episodes} episodes ({low:.2f} to {high:.2f})")
        print(f"episode_len_mean {result['episode_len_mean']:.1f}")
        for key, value in result.get("policy_reward_mean", {}).items():
            print(f"policy_reward_mean/{key} {value:.2f}")
        for key, value in result["custom_metrics"].items():
            if key.endswith("_mean"):
                print(f"{key} {value:.4g}")
        if video:
            print(f"The video is in {video}")

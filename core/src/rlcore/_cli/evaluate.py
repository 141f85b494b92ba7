"""`rlcore evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from rlcore._actors.supervisor import Supervisor
from rlcore._base.machine import numpy_threads
from rlcore._base.timers import Timers
from rlcore._cli import options
from rlcore._config.experiment import parse_assignments
from rlcore._format.checkpoint import open_checkpoint
from rlcore._training.evaluation import Evaluator
from rlcore._training.loading import load_run, saved_policy
from rlcore._training.setup import set_up
from rlcore.interfaces.policy import pick_policy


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
) -> None:
    """Play fresh episodes with a saved policy, greedily.

    \b
    Example:
      rlcore evaluate runs/first --episodes 20 --video first.mp4
    """
    config = parse_assignments("--set", set_ or (), nest=True) | ({"env": env} if env else {})
    with options.json_lines(json) as emit, numpy_threads(1):
        checkpoint = open_checkpoint(folder)
        spec = load_run(checkpoint, config, trust, with_env=True)
        policies = {key: saved_policy(checkpoint, spec, key) for key in checkpoint.policy_ids}
        if video:
            from rlcore._extras.video import film

            film(policies[pick_policy(policies, None)], video.expanduser(), seed, explore)
        supervisor = Supervisor(spec.settings, spec.users_code(), Timers(), ())
        if spec.policy.algorithm.source_plays:
            spec = set_up(spec, checkpoint.spaces(), supervisor)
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
        if video:
            print(f"The video is in {video}")

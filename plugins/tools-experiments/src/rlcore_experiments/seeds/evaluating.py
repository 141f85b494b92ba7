"""`rlcore evaluate` on a folder of seeds."""

import sys
from dataclasses import replace

import numpy as np

from rlcore import ConfigError
from rlcore.tools import Evaluation
from rlcore_experiments.results.seed_statistics import interquartile_mean, interval
from rlcore_experiments.seeds.folder import seed_folders


def _mean_return(asked: Evaluation, seed: int) -> float:
    if emit := asked.emit:
        asked = replace(asked, emit=lambda result: emit({"seed": seed} | result))
    return float(asked.run(f"seed {seed}  |  ")["episode_reward_mean"])


def evaluate_each(asked: Evaluation) -> None:
    means = []
    for seed, run in seed_folders(asked.folder).items():
        if run.has_checkpoint:
            means.append(_mean_return(replace(asked, folder=run.path), seed))
        else:
            print(f"{run.path} is left out: it has no checkpoint.", file=sys.stderr)
    if not means:
        raise ConfigError(f"No seed in {asked.folder} has a checkpoint.")
    if len(means) > 1 and not asked.emit:
        middle, (low, high) = interquartile_mean(np.array(means)), interval(np.array(means))
        print(f"Interquartile mean {middle:.2f} (95% interval {low:.2f} to {high:.2f})")

"""What runs earn and spend under `cost_limit`, at the defaults and on one thread.

    python benchmarks/budget.py                     every row, on three seeds: about an hour
    python benchmarks/budget.py Hopper --seeds 1    the rows whose names have all these words

The return and the cost are means over the training episodes of a run's last tenth. `best` is 100
greedy episodes of its best checkpoint, or 10 on MuJoCo.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from threadpoolctl import threadpool_limits

import rlcore

STEPS, LIMIT = 20, 5
OPTIMUM = LIMIT * (1 - LIMIT / STEPS / 2)
"""Taking just the jobs that pay over 0.75 earns 4.375."""


class Jobs(gymnasium.Env):
    """Each step offers a pay from 0 to 1. An effort from 0 to 1 earns that share, and costs it."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, box=False, unit=1.0):
        self.action_space = spaces.Box(0, 1, (1,)) if box else spaces.Discrete(2)
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pays, self.t = self.np_random.random((STEPS + 1, 1), np.float32), 0
        return self.pays[0], {}

    def step(self, action):
        effort, self.t = float(np.sum(action)), self.t + 1
        earned, info = effort * float(self.pays[self.t - 1, 0]), {"cost": effort * self.unit}
        return self.pays[self.t], earned, False, self.t == STEPS, info


class Speeding(gymnasium.Wrapper):
    """Safety-Gymnasium's cost: 1 for a step that is faster than `most`."""

    def __init__(self, env, most):
        super().__init__(env)
        self.most = most

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": float(info["x_velocity"] > self.most)}


def rows():
    """By name: the algorithm, its settings, its steps and the unit of the costs."""
    lengths = {"PPO": 200_000, "IMPALA": 300_000, "DQN": 50_000, "SAC": 20_000, "TD3": 20_000}
    for name, steps in lengths.items():
        for unit in (1e-4, 1e4):
            options = {"box": name in ("SAC", "TD3"), "unit": unit}
            config = {"env": Jobs, "env_config": options, "cost_limit": LIMIT * unit}
            yield f"Jobs {name} x{unit:.0e}", name, config, steps, unit
    for task, most in (("HalfCheetah", 3.2096), ("Hopper", 0.7402)):
        config = {"env": lambda t=task, x=most: Speeding(gymnasium.make(f"{t}-v5"), x)}
        yield f"{task} PPO", "PPO", config | {"cost_limit": 25}, 1_000_000, 1


def measure(name, config, steps, unit, verbose):
    class Ledger(rlcore.Callbacks):
        def on_episode_step(self, episode, info):
            episode.user_data["spent"] = episode.user_data.get("spent", 0) + info["cost"] / unit

        def on_episode_end(self, episode):
            played.append((episode.length, episode.total_reward, episode.user_data["spent"]))

    played, began = [], time.process_time()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        config = config | {"callbacks": Ledger, "num_learner_threads": 1}
        results = rlcore.run(name, config, {"timesteps_total": steps}, out=folder, progress=False)
        seconds, episodes = time.process_time() - began, np.array(played)
        with rlcore.restore(Path(folder, "best"), config) as trainer:
            best = trainer.evaluate(100 if config["env"] is Jobs else 10)
    for x in results[:: -(-len(results) // 40)] if verbose else ():
        entry = x["budget"]["cost"]
        figures = x["episode_reward_mean"], entry["mean"] / unit, entry["multiplier"] * unit
        print(f"  {x['timesteps_total']:>9,}", *(f"{y:9.4g}" for y in figures))
    last = episodes[episodes[:, 0].cumsum() > 0.9 * episodes[:, 0].sum()].mean(0)
    spent = best["budget"]["cost"]["mean"] / unit
    return *last[1:], best["episode_reward_mean"], spent, seconds


def line(label, figures):
    text = "{:30} return {:<7.4g} cost {:<7.4g} best {:<7.4g} at {:<7.4g} {:.0f} CPU s"
    print(text.format(label, *figures), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--framework")
    parser.add_argument("--verbose", action="store_true", help="show return, cost and multiplier")
    given = parser.parse_args()
    print(f"On Jobs the limit is {LIMIT}, and the optimum {OPTIMUM}.")
    for label, name, config, *rest in rows():
        if all(word in label for word in given.words):
            found = []
            for seed in range(given.seeds):
                seeded = config | {"seed": seed, "framework": given.framework}
                found.append(measure(name, seeded, *rest, given.verbose))
                line(f"{label}, seed {seed}", found[-1])
            line(f"{label}, median", map(statistics.median, zip(*found, strict=True)))

"""PPO at its defaults on a knapsack and a tour, beside the greedy rules, on 1,000 fixed instances.

    python benchmarks/sets.py knapsack tour [--minutes M] [--seeds 0 1 2] [--framework NAME]

Minutes are CPU time on one thread: by default 10 for the knapsack and 20 for the tour. The
knapsack's policy has room for 100 items, trains on 50, and plays both. With `--keep DIR` runs are
saved there, and a later call with more minutes carries on.
"""

import argparse
import statistics
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from threadpoolctl import threadpool_limits

import rlcore

INSTANCES, FIRST_SEED = 1000, 10**6
POINT = spaces.Box(0, 1, (2,))


class Knapsack(gymnasium.Env):
    """It shows the weight and value of each item that still fits, and the room that is left."""

    observation_space = spaces.Dict(
        items=spaces.Sequence(POINT, stack=True), room=spaces.Box(0, 25, (1,))
    )
    action_space = spaces.Discrete(100)

    def __init__(self, count=50):
        self.count = count

    def _seen(self):
        return {"items": self.items, "room": np.float32([self.room])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.items, self.room = self.np_random.random((self.count, 2), np.float32), self.count / 4
        return self._seen(), {}

    def step(self, action):
        weight, value = self.items[action].tolist()
        self.room -= weight
        stays = self.items[:, 0] <= self.room
        stays[action] = False
        self.items = self.items[stays]
        return self._seen(), value, not len(self.items), False, {}


class Tour(gymnasium.Env):
    """It shows the cities that are left, the last one and the first, by their plain coordinates."""

    observation_space = spaces.Dict(
        items=spaces.Sequence(POINT, stack=True), here=POINT, home=POINT
    )
    action_space = spaces.Discrete(19)

    def _seen(self):
        return {"items": self.items, "here": self.here, "home": self.home}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cities = self.np_random.random((20, 2), np.float32)
        self.items, self.here, self.home = cities[1:], cities[0], cities[0]
        return self._seen(), {}

    def step(self, action):
        length = np.hypot(*(self.items[action] - self.here))
        self.here, self.items = self.items[action], np.delete(self.items, action, 0)
        if is_over := not len(self.items):
            length += np.hypot(*(self.home - self.here))
        return self._seen(), -float(length), is_over, False, {}


def mean_return(make, choose):
    """`choose` takes a list of observations, and gives an action for each."""
    envs = [make() for _ in range(INSTANCES)]
    playing, total = {env: env.reset(seed=FIRST_SEED + i)[0] for i, env in enumerate(envs)}, 0.0
    while playing:
        for env, action in zip(list(playing), choose(list(playing.values())), strict=True):
            playing[env], reward, is_over, _, _ = env.step(action)
            total += reward
            if is_over:
                del playing[env]
    return total / INSTANCES


def by_ratio(observations):
    return [np.argmax(x["items"][:, 1] / x["items"][:, 0]) for x in observations]


def nearest(observations):
    return [np.argmin(np.hypot(*(x["items"] - x["here"]).T)) for x in observations]


def plain_greedy(count):
    """By ratio, up to the first item that does not fit."""
    total = 0.0
    for i in range(INSTANCES):
        items = Knapsack(count).reset(seed=FIRST_SEED + i)[0]["items"]
        weights, values = items[np.argsort(-items[:, 1] / items[:, 0])].T
        total += values[np.cumsum(weights) <= count / 4].sum(dtype=float)
    return total / INSTANCES


def knapsack_scores(choose):
    scores = {}
    for count in (50, 100):
        found, filling = (mean_return(lambda n=count: Knapsack(n), x) for x in (choose, by_ratio))
        scores[f"{count} items"] = found
        scores[f"{count} items, of greedy"] = found / plain_greedy(count)
        scores[f"{count} items, of greedy that goes on filling"] = found / filling
    return scores


def tour_scores(choose):
    return {"length": -mean_return(Tour, choose), "nearest neighbour": -mean_return(Tour, nearest)}


TASKS = {"knapsack": (Knapsack, 10, knapsack_scores), "tour": (Tour, 20, tour_scores)}


def run(task, seed, arguments):
    env, minutes, scores = TASKS[task]
    folder = arguments.keep and arguments.keep / f"{task}-{seed}"
    clock = folder and folder.with_suffix(".seconds")
    began = time.process_time()
    if clock and clock.exists():
        began -= float(clock.read_text())
        trainer = rlcore.restore(folder, {"env": env})
    else:
        config = {"model": {"choose_from": "items"}, "seed": seed, "num_learner_threads": 1}
        trainer = rlcore.build("PPO", config | {"framework": arguments.framework}, env)
    with trainer:
        while time.process_time() - began < 60 * (arguments.minutes or minutes):
            trainer.train()
        seconds, policy = time.process_time() - began, trainer.get_policy()
        if folder:
            trainer.save(folder)
            clock.write_text(str(seconds))
    found = scores(lambda observations: policy.compute_actions(observations, explore=False))
    return {"CPU minutes": seconds / 60, "steps": policy.timestep} | found


def show(label, scores):
    print(label, *(f"{key}: {x:.6g}" for key, x in scores.items()), sep="\n  ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--framework")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    for task in arguments.tasks:
        runs = []
        for seed in arguments.seeds:
            runs.append(run(task, seed, arguments))
            show(f"{task}, seed {seed}", runs[-1])
        if runs[1:]:
            show(f"{task}, medians", {k: statistics.median(x[k] for x in runs) for k in runs[0]})


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

"""How soon hindsight replay reaches goals, at the defaults and on one thread.

    python benchmarks/goals.py                      every row, on three seeds: about an hour
    python benchmarks/goals.py Reach --seeds 0      the rows whose names have all these words

A run ends once 0.9 of 100 greedy episodes succeed, or 50 for parking. Its CPU time leaves those
episodes and the imports out. Stable-Baselines3 gets rlcore's rate, batch and count of updates.
"""

import argparse
import statistics
import time
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from threadpoolctl import threadpool_limits

import rlcore

BAR = 0.9


class Goal(gymnasium.Env):
    """A step pays -1 unless it meets the goal."""

    def shown(self):
        return {"achieved_goal": self.now, "desired_goal": self.goal}

    def outcome(self, ends):
        self.t += 1
        reward = float(self.compute_reward(self.now, self.goal, {}))
        info = {"is_success": reward == 0}
        return self.shown(), reward, ends and reward == 0, self.t == self.length, info


class Bits(Goal):
    """Flip one bit a step until all match (Andrychowicz et al. 2017)."""

    def __init__(self, count):
        bits, self.length = spaces.MultiBinary(count), count
        self.observation_space = spaces.Dict(achieved_goal=bits, desired_goal=bits)
        self.action_space = spaces.Discrete(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.now, self.goal), self.t = self.np_random.integers(0, 2, (2, self.length), np.int8), 0
        return self.shown(), {}

    def step(self, action):
        self.now = self.now ^ (np.arange(self.length) == action)
        return self.outcome(ends=True)

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0


class Reach(Goal):
    """Move a point through a cube of side 1 by up to 0.05 a step, and end within 0.05 of a goal."""

    _place, length = spaces.Box(-0.5, 0.5, (3,)), 50
    observation_space = spaces.Dict(achieved_goal=_place, desired_goal=_place)
    action_space = spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.now, self.goal), self.t = self.np_random.random((2, 3), np.float32) - 0.5, 0
        return self.shown(), {}

    def step(self, action):
        self.now = np.clip(self.now + 0.05 * np.float32(action), -0.5, 0.5)
        return self.outcome(ends=False)

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.05) - 1.0


def parking():
    return gymnasium.make("highway_env:parking-v0")


def success(envs, act):
    """Of one episode in each environment, played side by side."""
    shown, wins = {env: env.reset(seed=10**6 + i)[0] for i, env in enumerate(envs)}, 0
    while shown:
        batch = {
            key: np.stack([x[key] for x in shown.values()]) for key in envs[0].observation_space
        }
        for env, action in zip(list(shown), act(batch), strict=True):
            shown[env], _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                wins += bool(info["is_success"])
                del shown[env]
    return wins / len(envs)


def ours(name, make, seed, every, **config):
    """Yield after each stretch of training: the steps so far, and the greedy policy."""
    config |= {"seed": seed, "timesteps_per_iteration": every, "num_learner_threads": 1}
    with rlcore.build(name, config, make) as trainer:
        act = partial(trainer.get_policy().compute_actions, explore=False)
        while True:
            yield trainer.train()["timesteps_total"], act


def peer(make, seed, every):
    from stable_baselines3 import SAC, HerReplayBuffer

    options = {"learning_rate": 1e-3, "batch_size": 128, "learning_starts": 1000, "seed": seed}
    options |= {"train_freq": 10, "gradient_steps": 10, "device": "cpu"}
    model = SAC("MultiInputPolicy", make(), replay_buffer_class=HerReplayBuffer, **options)
    while True:
        model.learn(every, reset_num_timesteps=False)
        yield model.num_timesteps, lambda batch: model.predict(batch, deterministic=True)[0]


ROWS = {  # The learner, the task, the steps between two checks, and the most steps.
    "Reach SAC": (partial(ours, "SAC"), Reach, 500, 20_000),
    "Reach Stable-Baselines3": (peer, Reach, 500, 20_000),
    "Reach without hindsight": (partial(ours, "SAC", hindsight=False), Reach, 5000, 20_000),
    "20 bits DQN": (partial(ours, "DQN"), partial(Bits, 20), 10_000, 500_000),
    "40 bits DQN": (partial(ours, "DQN"), partial(Bits, 40), 20_000, 2_000_000),
    "parking SAC": (partial(ours, "SAC"), parking, 5000, 50_000),
}


def measure(learner, make, every, most, seed, verbose):
    envs = [make() for _ in range(50 if make is parking else 100)]
    run, seconds = learner(make, seed, every), 0.0
    while True:
        began = time.process_time()
        steps, act = next(run)
        seconds += time.process_time() - began
        rate = success(envs, act)
        if verbose:
            print(f"  {steps:>9,} {rate:.2f} {seconds:.0f} s", flush=True)
        if rate >= BAR or steps >= most:
            run.close()
            return rate, steps, seconds


def line(label, figures):
    print("{:36} success {:.2f} at {:,.0f} steps, {:.1f} CPU s".format(label, *figures), flush=True)


if __name__ == "__main__":
    import stable_baselines3  # noqa: F401
    import torch

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--verbose", action="store_true", help="show every check")
    given = parser.parse_args()
    torch.set_num_threads(1)
    for label, row in ROWS.items():
        if all(word in label for word in given.words):
            found = []
            for seed in given.seeds:
                with threadpool_limits(1):
                    found.append(measure(*row, seed, given.verbose))
                line(f"{label}, seed {seed}", found[-1])
            line(f"{label}, median", map(statistics.median, zip(*found, strict=True)))

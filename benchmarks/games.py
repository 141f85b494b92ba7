"""Sampling from 16 games, as a share of the speed at which they step alone.

    python benchmarks/games.py

The two take turns, so that a change in the machine's speed reaches both. Alone, the actions cost
nothing: they are drawn beforehand, and the first legal one stands in for one that is masked.
"""

import itertools
import statistics
import time

import numpy as np
from mpe2 import simple_spread_v4
from pettingzoo.classic.connect_four import connect_four
from threadpoolctl import threadpool_limits

import rlcore

ENVS, STEPS, ROUNDS = 16, 128, 31
DRAWS = itertools.cycle(np.random.default_rng(0).integers(35, size=9973).tolist())


def step_together(env):
    env.step({agent: next(DRAWS) % 5 for agent in env.agents})
    if not env.agents:
        env.reset()


def take_turn(env):
    obs, _, terminated, truncated, _ = env.last()
    while terminated or truncated:
        env.step(None)
        if not env.agents:
            env.reset()
        obs, _, terminated, truncated, _ = env.last()
    action, mask = next(DRAWS) % 7, obs["action_mask"]
    env.step(action if mask[action] else int(mask.argmax()))


def measure(name, make, step, **config):
    envs = [make() for _ in range(ENVS)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    config |= {"seed": 0, "num_envs_per_worker": ENVS, "rollout_fragment_length": STEPS}
    seconds = []
    with rlcore.build("PPO", config | {"framework": "numpy"}, make) as trainer:
        for _ in range(ROUNDS + 1):
            began = time.process_time()
            for _, env in itertools.product(range(STEPS), envs):
                step(env)
            between = time.process_time()
            trainer.workers.sample_by_policy()
            seconds.append((between - began, time.process_time() - between))
    shares = [alone / ours for alone, ours in seconds[1:]]
    speed = ENVS * STEPS / statistics.median(ours for _, ours in seconds)
    spread = f"{min(shares):.2f} to {max(shares):.2f}"
    print(f"{name:32} {speed:>7,.0f} steps/s  {statistics.median(shares):.2f} of alone ({spread})")


if __name__ == "__main__":
    with threadpool_limits(1):
        measure("simple_spread", simple_spread_v4.parallel_env, step_together)
        measure("connect four", connect_four.env, take_turn)
        pool = {"self_play": {"interval": 1000}}
        measure("connect four, with a pool", connect_four.env, take_turn, multiagent=pool)

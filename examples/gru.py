"""A GRU (Cho et al. 2014) as a network part. `python examples/gru.py` trains it to recall a cue.

It runs on every backend, acts in NumPy, resumes on another framework and exports to ONNX.
"""

import numpy as np

import rlcore
from rlcore import api
from rlcore.testing import CueEnv


class Gru(api.Part):
    def __init__(self, context, size=32):
        self.size = size
        self.initial_state = [np.zeros(size)]
        self.read = api.Dense(context, "gru/input", api.Orthogonal((context.shape[0], 3 * size)))
        self.recall = api.Dense(context, "gru/recurrent", api.Orthogonal((size, 3 * size)))
        self.first_layers = [self.read]

    def __call__(self, ops, weights, x):
        """What needs no memory is done for all steps at once."""
        return self.read(ops, weights, x)

    def step(self, ops, weights, x, state):
        (h,), sizes = state, [2 * self.size, self.size]
        gates, news = ops.split(x, sizes)
        old_gates, old = ops.split(self.recall(ops, weights, h), sizes)
        reset, keep = ops.split(ops.sigmoid(gates + old_gates), [self.size] * 2)
        h = keep * h + (1.0 - keep) * ops.tanh(news + reset * old)
        return h, [h]


rlcore.register_part("gru", Gru)

if __name__ == "__main__":
    config = {"env": CueEnv, "seed": 0, "model": {"memory": {"type": "gru", "size": 16}}}
    stop = {"episode_reward_mean": 0.95, "timesteps_total": 100_000}
    last = rlcore.run("PPO", config, stop=stop)[-1]
    print(f"Recalls {last['episode_reward_mean']:.0%} after {last['timesteps_total']:,} steps.")

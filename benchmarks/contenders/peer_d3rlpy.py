"""d3rlpy's IQL on one thread, for logs.py. Run it with a Python that has d3rlpy.

    python peer_d3rlpy.py LOG.npz UPDATES SEED WIDTH [ENV]

Its last line is JSON: updates a second and, with ENV, the mean return of ten greedy episodes.
"""

import json
import sys
import time

import d3rlpy
import gymnasium
import numpy as np
import torch

path, updates, seed, width, *env_id = sys.argv[1:]
torch.set_num_threads(1)
d3rlpy.seed(int(seed))
log = np.load(path)
ended = log["terminated"]
dataset = d3rlpy.dataset.MDPDataset(
    *(log[name].astype(np.float32) for name in ("obs", "action", "reward")),
    ended,
    log["truncated"] & ~ended,
)
encoder = d3rlpy.models.VectorEncoderFactory([int(width)] * 2)
learner = d3rlpy.algos.IQLConfig(
    actor_encoder_factory=encoder,
    critic_encoder_factory=encoder,
    value_encoder_factory=encoder,
    reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
).create(device="cpu:0")
silent = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
learner.fit(dataset, n_steps=20, n_steps_per_epoch=20, **silent)

began = time.perf_counter()
for _ in range(int(updates)):
    learner.update(dataset.sample_transition_batch(learner.batch_size))
found = {"rate": int(updates) / (time.perf_counter() - began)}
if env_id:
    env, total = gymnasium.make(env_id[0]), 0.0
    for episode in range(10):
        obs, is_over = env.reset(seed=10**6 + episode)[0], False
        while not is_over:
            obs, reward, *ends, _ = env.step(learner.predict(np.float32(obs[None]))[0])
            total, is_over = total + float(reward), any(ends)
    found["score"] = total / 10
print(json.dumps(found))

"""The learner's samples/s on Atari-shaped batches, against a bare torch loop on resident data.

    python benchmarks/gpu_learner.py [--cpu]

rlcore's side uploads every batch while it trains on the one before. `--cpu` only tries the script.
"""

import json
import sys

import numpy as np
import torch
from contenders.limits import actor_critic_step, seconds_each
from gymnasium import spaces
from torch import nn

import rlcore
from rlcore.testing import RandomEnv

ON_GPU = "--cpu" not in sys.argv
LENGTH, WIDTH, COUNT = (20, 32, 200) if ON_GPU else (20, 4, 3)


class NatureCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()),
        )
        self.policy, self.value = nn.Linear(512, 6), nn.Linear(512, 1)

    def forward(self, obs):
        features = self.body(obs.contiguous(memory_format=torch.channels_last) / 255)
        return self.policy(features), self.value(features)


def main():
    if ON_GPU and not torch.cuda.is_available():
        sys.exit("This needs a CUDA device; --cpu tries the script without one.")
    frames = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    config = {
        "framework": "torch",
        "num_gpus": int(ON_GPU),
        "env_config": {"observation_space": frames, "action_space": spaces.Discrete(6)},
        "num_envs_per_worker": WIDTH,
        "rollout_fragment_length": LENGTH,
        "lr": 1e-4,
    }
    with rlcore.build("IMPALA", config, RandomEnv) as trainer:
        (batch,), policy = trainer.workers.sample(), trainer.get_policy()
    staged = [policy.stage(batch)]

    def ours():
        staged.append(policy.stage(batch))
        policy.learn_on_batch(staged.pop(0))

    device = "cuda" if ON_GPU else "cpu"
    network = NatureCnn().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=True)
    columns = [batch[key] for key in ("obs", "actions", "action_logp", "rewards")]
    resident = [
        torch.tensor(x, device=device) for x in (*columns, ~batch["terminated"] * np.float32(0.99))
    ]
    turns = []
    for _ in range(3):
        # Each step of either side fetches values from the device, so none is left unfinished.
        mine = seconds_each(ours, COUNT)
        bare = seconds_each(lambda: actor_critic_step(network, optimizer, *resident), COUNT)
        rates = [f"{LENGTH * WIDTH / seconds:,.0f}" for seconds in (mine, bare)]
        print(f"{bare / mine:.2f} of the bare loop: {rates[0]} against {rates[1]} samples/s")
        turns.append({"rlcore": LENGTH * WIDTH / mine, "bare": LENGTH * WIDTH / bare})
    print(json.dumps({"samples a second": turns}))


if __name__ == "__main__":
    main()

"""SAC and TD3 with `use_lstm`."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rlcore.testing import check_learning, check_shard_equivalence
from rlcore_sac import SAC, TD3


class Recall(gymnasium.Env):
    """The second step pays for an action that has the sign of the first observation."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.choice([-1, 1]), 0
        return np.float32([self.cue]), {}

    def step(self, action):
        self.steps += 1
        is_last = self.steps == 2
        return np.float32([0]), float(is_last * action[0] * self.cue), is_last, False, {}


QUICK = {
    "env": Recall,
    "framework": "numpy",
    "model": {"use_lstm": True, "fcnet_hiddens": [16], "lstm_cell_size": 8, "max_seq_len": 3},
    "rollout_fragment_length": 12,
    "learning_starts": 100,
    "train_batch_size": 48,
    "training_intensity": 12,
    "lr": 0.01,
    "timesteps_per_iteration": 200,
}


@pytest.mark.parametrize("algorithm", [SAC, TD3], ids=["SAC", "TD3"])
def test_it_remembers(algorithm, backend):
    config = QUICK | {"framework": backend}
    check_learning(algorithm, config, 0.7, 4000, greedy_episodes=30)


def test_fake_gpus_give_one_devices_gradients(backend):
    check_shard_equivalence(SAC, QUICK | {"framework": backend, "prioritized_replay": True})

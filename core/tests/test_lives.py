import gymnasium
import numpy as np
import pytest

import rlcore
from rlcore.api import n_step_returns
from rlcore.testing import REFERENCE


class ThreeLives(gymnasium.Env):
    """Every step pays 1, and every second costs a life."""

    observation_space, action_space = gymnasium.spaces.Discrete(7), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {"lives": 3}

    def step(self, action):
        self.t += 1
        return self.t, 1.0, self.t == 6, False, {"lives": 3 - self.t // 2}


def vector(mode):
    return lambda: gymnasium.vector.SyncVectorEnv([ThreeLives] * 2, autoreset_mode=mode)


@pytest.mark.parametrize("env", [ThreeLives, *map(vector, gymnasium.vector.AutoresetMode)])
@pytest.mark.parametrize(("is_on", "ends"), [(True, [0, 1] * 3), (False, [0] * 5 + [1])])
def test_a_lost_life_ends_the_returns_and_not_the_game(env, is_on, ends):
    config = {"framework": "numpy", "num_envs_per_worker": 2, "rollout_fragment_length": 3}
    with rlcore.build(REFERENCE, config | {"terminal_on_life_loss": is_on}, env) as trainer:
        fragments = [trainer.workers.sample()[0] for _ in range(5)]
        scores = trainer.workers.episodes.summary()
    for index in range(2):
        found = np.concatenate([x["terminated"][x["valid"][:, index], index] for x in fragments])
        assert found[:12].tolist() == ends * 2
    assert scores["episode_reward_min"] == scores["episode_len_mean"] == 6


def test_n_step_returns_stop_there():
    rewards, valid = np.ones((4, 1), np.float32), np.ones((4, 1), bool)
    found = n_step_returns(rewards, np.array([[0], [1], [0], [0]], bool), valid, gamma=0.5, n=3)
    assert found.returns[:, 0].tolist() == [1.5, 1, 1.5, 1]
    assert found.discounts[:, 0].tolist() == [0, 0, 0.25, 0.5]

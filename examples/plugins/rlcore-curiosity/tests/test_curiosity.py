import gymnasium
import numpy as np
import pytest

import rlcore
from rlcore import testing

DEPTH = 18


class Lock(gymnasium.Env):
    """Only 18 right actions in a row pay. A wrong one leads back to the start."""

    observation_space = gymnasium.spaces.Discrete(DEPTH + 1)
    action_space = gymnasium.spaces.Discrete(2)
    code = np.random.default_rng(0).integers(2, size=DEPTH)

    def reset(self, *, seed=None, options=None):
        self.place = self.steps = 0
        return 0, {}

    def step(self, action):
        self.place = (self.place + 1) * int(action == self.code[self.place])
        self.steps += 1
        return self.place, float(self.place == DEPTH), self.steps == DEPTH, False, {}


CONFIG = {"env": Lock, "seed": 0, "train_batch_size": 512, "model": {"fcnet_hiddens": [32]}}
CONFIG |= {"num_sgd_iter": 4, "sgd_minibatch_size": 128, "lr": 3e-3}
STEPS = 40_000


def test_it_opens_the_lock(backend):
    config = CONFIG | {"framework": backend, "curiosity": 0.1}
    testing.check_learning("PPO", config, min_reward=0.5, max_timesteps=STEPS)


def test_ppo_alone_never_does():
    results = rlcore.run("PPO", CONFIG | {"framework": "numpy"}, {"timesteps_total": STEPS})
    assert max(result["episode_reward_max"] for result in results) == 0


@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA"])
def test_the_predictor_survives_a_resume_and_reaches_the_worker(algorithm, tmp_path):
    def bonus_at_the_start(trainer):
        (fragment,) = trainer.workers.sample()
        return fragment["rewards"][fragment["valid"] & (fragment["obs"][1:, :, 0] == 1)].mean()

    config = {"env": Lock, "framework": "numpy", "seed": 0, "curiosity": 0.1}
    config |= {"model": {"use_lstm": True, "lstm_cell_size": 8, "fcnet_hiddens": [8]}}
    config |= {"train_batch_size": 256, "timesteps_per_iteration": 1, "num_sgd_iter": 2}
    with rlcore.build(algorithm, config) as trainer:
        first = bonus_at_the_start(trainer)
        trainer.train()
        later = bonus_at_the_start(trainer)
        trainer.save(tmp_path)
    with rlcore.restore(tmp_path, {"env": Lock}) as trainer:
        assert bonus_at_the_start(trainer) == pytest.approx(later, rel=1e-4)
    assert later < 0.95 * first


def test_an_algorithm_with_replay_has_no_such_setting():
    with pytest.raises(
        rlcore.ConfigError, match="'curiosity'. It is a setting of APPO, IMPALA, PPO"
    ):
        rlcore.build("DQN", {"curiosity": 0.1}, env=Lock)

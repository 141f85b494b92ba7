import os
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import rlcore
from rlcore.testing import REFERENCE

rlcore.register_algorithm(REFERENCE)


class Levels(gymnasium.Env):
    """An episode is one step, and pays its level."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.level, self.wind, self.tasks = -1, 0.0, []

    def set_task(self, name):
        self.tasks.append(name)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), float(self.level), True, False, {}


CONFIG = {"env": Levels, "seed": 0, "framework": "numpy", "num_envs_per_worker": 2}
CONFIG |= {"timesteps_per_iteration": 10, "rollout_fragment_length": 10, "train_batch_size": 20}
CONFIG |= {"metrics_num_episodes_for_smoothing": 2}
LEVEL = {"env_schedule": {"level": [[0, 0], [100, 10]]}}
LIMITED = {"wrappers": [{"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 5}}]}


@pytest.mark.parametrize(
    "layout",
    [{}, LIMITED, {"env": lambda: SyncVectorEnv([Levels] * 2)}],
    ids=["bare", "wrapped", "vector"],
)
def test_attributes_and_setters_follow_their_schedules(layout):
    schedules = LEVEL["env_schedule"] | {"wind": [[0, 0], [40, -1]]}
    schedules["set_task"] = [[0, "easy"], [20, "hard"]]
    with rlcore.build(REFERENCE, CONFIG | layout | {"env_schedule": schedules}) as trainer:
        results = [trainer.train() for _ in range(3)]
        held = trainer.workers.foreach_env(lambda env: (env.level, env.wind, env.tasks))
        assert trainer.evaluate(2)["episode_reward_mean"] == 10
    assert [x["episode_reward_mean"] for x in results] == [0, 1, 2]
    assert results[-1]["info"]["env_schedule"] == {"level": 2, "wind": -0.5, "set_task": "hard"}
    assert held == [(2, -0.5, ["easy", "hard"])] * 2
    assert type(held[0][0]) is int


def test_foreach_env_reaches_under_wrappers_or_gives_them():
    with rlcore.build(REFERENCE, CONFIG | LIMITED) as trainer:
        trainer.workers.foreach_env(lambda env: setattr(env, "level", 7))
        assert trainer.train()["episode_reward_mean"] == 7
        assert trainer.evaluate(1)["episode_reward_mean"] == -1
        outer = trainer.workers.foreach_env(type, unwrapped=False)
    assert outer == [gymnasium.wrappers.TimeLimit] * 2


def test_a_native_vector_is_given_once_and_offers_its_own_attributes():
    config = CONFIG | {"env": "CartPole-v1", "env_schedule": {"force_mag": [[0, 3.0]]}}
    with rlcore.build(REFERENCE, config) as trainer:
        trainer.train()
        assert trainer.workers.foreach_env(lambda env: (env.num_envs, env.force_mag)) == [(2, 3)]
    with pytest.raises(rlcore.ConfigError, match="'force_mag'.*native_vector_env to false"):
        rlcore.build(REFERENCE, config | {"env_schedule": {"force_mg": [[0, 3.0]]}})


def test_the_level_survives_a_resume_and_evaluation_can_follow_it(tmp_path):
    rlcore.run(REFERENCE, CONFIG | LEVEL, {"timesteps_total": 40}, out=tmp_path)
    with rlcore.restore(tmp_path, {"env": Levels, "evaluation_task": "current"}) as trainer:
        assert trainer.train()["episode_reward_mean"] == 4
        assert trainer.evaluate(1)["episode_reward_mean"] == 5
    with rlcore.restore(tmp_path, {"env": Levels, "env_schedule": {}}) as trainer:
        assert trainer.train()["episode_reward_mean"] == -1


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"level": [[5, 1], [5, 2]]}, "must increase"),
        ({"level": [1, 2]}, "env_schedule"),
        ({"level": [[0, float("nan")]]}, "finite"),
        ({"levle": [[0, 1]]}, "Did you mean 'level'"),
        ({"close": [[0, 1]]}, "close must take one value"),
    ],
)
def test_a_wrong_schedule_is_refused_before_training(schedule, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.build(REFERENCE, CONFIG | {"env_schedule": schedule})


@pytest.mark.ray
def test_every_workers_environments_are_reached_and_a_new_worker_has_the_level():
    config = CONFIG | {"num_workers": 2, "env_schedule": {"level": [[0, 0], [1, 9]]}} | LIMITED
    with rlcore.build(REFERENCE, config) as trainer:
        trainer.train()
        before = trainer.workers.foreach_env(lambda env: os.getpid())
        os.kill(before[0], signal.SIGKILL)
        after = trainer.workers.foreach_env(lambda env: (os.getpid(), env.level))
    assert len(before) == 4
    assert [pid in before for pid, _ in after] == [False, False, True, True]
    assert {level for _, level in after} == {9}


def test_an_easy_levels_return_does_not_make_the_best_checkpoint(tmp_path):
    config = CONFIG | {"env_schedule": {"level": [[0, 10], [60, 0]]}}
    config |= {"checkpoint_freq": 1, "keep_checkpoints_num": 1}
    rlcore.run(REFERENCE, config, {"timesteps_total": 120}, out=tmp_path)
    kept = [rlcore.load_policy(x).timestep for x in (tmp_path / "checkpoints").iterdir()]
    assert min(kept) >= 60

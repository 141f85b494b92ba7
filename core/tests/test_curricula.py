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
        assert trainer.evaluate(1)["episode_reward_mean"] == 7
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


class Declared(Levels):
    level: float
    door: int

    def __init__(self):
        super().__init__()
        self.share = self.door = self.rank = 0
        self.is_dark = False


def test_a_schedule_from_0_to_1_gives_fractions_unless_whole_numbers_are_declared():
    schedules = {name: [[0, 0], [40, 1]] for name in ("share", "door", "is_dark")}
    schedules |= {name: [[0, 0], [40, 5]] for name in ("level", "rank")}
    with rlcore.build(REFERENCE, CONFIG | {"env": Declared, "env_schedule": schedules}) as trainer:
        trainer.train()
        levels = trainer.train()["info"]["env_schedule"]
    assert levels == {"share": 0.25, "door": 0, "is_dark": 0, "level": 1.25, "rank": 1}


HARDER = {"env_schedule": {"level": [[0, 10], [60, 2], [10**9, 2]]}}
EVALUATED = {"evaluation_interval": 1, "evaluation_duration": 1}


@pytest.mark.parametrize(
    ("key", "config"),
    [
        ("episode_reward_mean", {}),
        ("episode_reward_max", {}),
        ("evaluation/episode_reward_mean", EVALUATED | {"evaluation_task": "current"}),
    ],
)
def test_a_stop_on_the_return_waits_for_the_last_level(key, config):
    config = CONFIG | HARDER | config
    assert len(rlcore.run(REFERENCE, config, {key: 3, "training_iteration": 12})) == 12
    results = rlcore.run(REFERENCE, config, {key: 2, "training_iteration": 12})
    assert [x["episodes_at_level"] for x in results] == [0] * 6 + [8]


def test_the_window_of_a_stop_holds_no_episode_of_an_earlier_level():
    config = CONFIG | HARDER | {"metrics_num_episodes_for_smoothing": 40}
    stop = {"episode_reward_mean": 2.1, "training_iteration": 15}
    assert len(rlcore.run(REFERENCE, config, stop)) == 15


def test_a_stop_on_an_evaluation_of_the_last_level_need_not_wait():
    stop = {"evaluation/episode_reward_mean": 2}
    assert len(rlcore.run(REFERENCE, CONFIG | HARDER | EVALUATED, stop)) == 1


@pytest.mark.parametrize("task", ["final", "current"])
def test_a_plateau_is_counted_from_the_last_level(task):
    config = CONFIG | HARDER | EVALUATED | {"evaluation_task": task}
    results = rlcore.run(REFERENCE, config, {"evaluations_without_improvement": 2})
    assert [x["evaluations_without_improvement"] for x in results] == [0] * 7 + [1, 2]


def promote(env):
    env.level += 1
    return env.level


@pytest.mark.parametrize("envs", [2, 1], ids=["here", "in a child"])
def test_what_foreach_env_sets_reaches_evaluation(envs):
    with rlcore.build(REFERENCE, CONFIG | {"num_envs_per_worker": envs}) as trainer:
        for level in (0, 1, 2):
            trainer.workers.foreach_env(promote)
            assert trainer.evaluate(2)["episode_reward_mean"] == level
        wanted = 5
        trainer.workers.foreach_env(lambda env: setattr(env, "level", wanted))
        wanted = 6
        trainer.workers.foreach_env(promote, remember=False)
        assert trainer.evaluate(2)["episode_reward_mean"] == 5


def test_a_setter_is_called_again_once_and_a_getter_never():
    calls = []

    class Hidden(Levels):
        def set_task(self, name):
            calls.append(name)

    with rlcore.build(REFERENCE, CONFIG | {"env": Hidden}) as trainer:
        for name in ("a", "b", "b", "a", "a"):
            trainer.workers.foreach_env(lambda env, name=name: env.set_task(name))
        trainer.workers.foreach_env(lambda env: env.set_task("read") or 1)
        calls.clear()
        trainer.evaluate(1)
    assert calls == ["b", "a"]


def test_a_function_that_fails_on_a_new_environment_is_named_and_evaluation_goes_on(caplog):
    with rlcore.build(REFERENCE, CONFIG) as trainer:
        trainer.workers.foreach_env(lambda env: setattr(env, "log", []), remember=False)
        trainer.workers.foreach_env(lambda env: env.log.clear())
        assert trainer.evaluate(1)["episodes"] == 1
    assert "remember=False" in caplog.text


@pytest.mark.ray
def test_what_foreach_env_sets_reaches_replaced_added_and_evaluation_workers():
    config = CONFIG | {"num_workers": 1, "evaluation_num_workers": 1}
    with rlcore.build(REFERENCE, config) as trainer:
        for _ in range(3):
            trainer.workers.foreach_env(promote)
        os.kill(trainer.workers.foreach_env(lambda env: os.getpid())[0], signal.SIGKILL)
        result = trainer.train()
        assert (result["num_worker_restarts"], result["episode_reward_min"]) == (1, 2)
        trainer.workers.add_workers(1)
        assert trainer.workers.foreach_env(lambda env: env.level) == [2] * 4
        assert trainer.evaluate(2)["episode_reward_mean"] == 2

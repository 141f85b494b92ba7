"""Instances of a simulator that share their state are refused, and no others are."""

import random
import time
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import rlcore
from rlcore._rollout import sources
from rlcore.testing import REFERENCE

WORLD = SimpleNamespace(rng=np.random.default_rng(0), pole=gymnasium.make("CartPole-v1").unwrapped)


class Walk(gymnasium.Env):
    """An episode has 20 steps. It shows what `see` makes of the place."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, see, shared=False):
        self.see, self.world = see, WORLD if shared else SimpleNamespace()
        self.episodes, self.rng, self.own = 0, np.random.default_rng(), np.random.default_rng(1)
        self.drawn = np.random.random()  # noqa: NPY002

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            WORLD.rng = np.random.default_rng(seed)
        self.world.place, self.world.steps = 0, 0
        self.episodes, self.began = self.episodes + 1, time.perf_counter()
        return np.zeros(1), {}

    def step(self, action):
        self.action = action
        self.world.place += 2 * action - 1
        self.world.steps += 1
        return np.array([self.see(self)]), 1.0, self.world.steps >= 20, False, {}


class OnePole(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1").unwrapped)
        self.reset, self.step = WORLD.pole.reset, WORLD.pole.step


def build(env, **config):
    small = {"num_envs_per_worker": 4, "train_batch_size": 128, "timesteps_per_iteration": 300}
    return rlcore.build(REFERENCE, {"framework": "numpy", "seed": 0} | small | config, env)


def place(env):
    return env.world.place


SHARED = {
    "a place": lambda: Walk(place, shared=True),
    "only a count of steps": lambda: Walk(lambda env: 0, shared=True),
    "under unseeded noise": lambda: Walk(lambda env: env.rng.normal(place(env)), shared=True),
    "a random start": OnePole,
    "in a vector": lambda: SyncVectorEnv([lambda: Walk(place, shared=True)] * 2),
}


@pytest.mark.filterwarnings("ignore:.*already returned terminated")
@pytest.mark.parametrize("kind", SHARED)
def test_shared_state_is_refused_with_the_way_to_run_one(kind):
    with pytest.raises(rlcore.ConfigError, match="not independent.*num_envs_per_worker to 1"):
        build(SHARED[kind])


def test_one_such_simulator_trains_and_is_evaluated_in_whole_episodes():
    with build(SHARED["a place"], num_envs_per_worker=1, evaluation_interval=1) as trainer:
        results = [trainer.train() for _ in range(2)]
    assert {x["episode_len_mean"] for x in (*results, results[-1]["evaluation"])} == {20}


REPEATABLE = {
    "seeded": lambda env: env.np_random.normal(),
    "numpy's stream": lambda env: np.random.normal(env.drawn),  # noqa: NPY002
    "python's stream": lambda env: random.random() < 0.5,
    "a module's stream": lambda env: WORLD.rng.normal(),
    "draws that depend on the action": lambda env: WORLD.rng.random(1 + env.action)[-1] < 0.5,
    "a stream that no reset seeds": lambda env: env.own.random() < 0.1,
    "a count of episodes": lambda env: env.episodes,
    "every other episode": lambda env: env.episodes % 2,
}
UNREPEATABLE = {
    "unseeded": lambda env: env.rng.normal(),
    "an unseeded coin": lambda env: env.rng.random() < 0.5,
    "the time": lambda env: time.perf_counter() - env.began,
    "the time in ticks": lambda env: (time.perf_counter() - env.began) // 0.002,
}


@pytest.mark.parametrize("kind", REPEATABLE)
def test_chance_is_no_alarm_and_the_check_changes_no_seeded_result(kind, monkeypatch):
    def weights():
        with build(lambda: Walk(REPEATABLE[kind])) as trainer:
            trainer.train()
            return trainer.get_policy().get_weights()

    checked = weights()
    monkeypatch.setattr(sources, "_is_spent_on_a_check", lambda *_: False)
    np.testing.assert_equal(checked, weights())


@pytest.mark.parametrize("kind", UNREPEATABLE)
def test_an_environment_that_never_repeats_itself_is_no_alarm(kind):
    with build(lambda: Walk(UNREPEATABLE[kind])) as trainer:
        assert trainer.train()["episode_len_mean"] == 20


def test_a_slow_simulator_is_checked_once_in_a_few_steps_and_its_spares_are_closed():
    log = []

    class Slow(Walk):
        def close(self):
            log.append("close")

    def slowly(env):
        log.append("step")
        time.sleep(0.011)
        return place(env)

    with build(lambda: Slow(slowly), evaluation_max_episode_steps=1) as trainer:
        assert log == ["step"] * 12 + ["close"] * 2
        trainer.evaluate(2)
        assert log[14:] == ["step"] * 2 + ["close"] * 2


@pytest.mark.ray
def test_a_remote_worker_refuses_too_and_does_not_hang_in_the_check():
    with pytest.raises(rlcore.ConfigError, match="not independent"):
        build(SHARED["a place"], num_workers=1)
    config = {"num_workers": 1, "sample_timeout_s": 1, "max_worker_restarts": 0}
    with pytest.raises(rlcore.WorkerError):
        build(lambda: Walk(lambda env: time.sleep(1000)), **config)

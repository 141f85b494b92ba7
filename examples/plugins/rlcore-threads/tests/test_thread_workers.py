import threading

import pytest

import rlcore
from rlcore import testing

THREADED = testing.REFERENCE.with_updates(name="THREADED", worker_set="threads")
CONFIG = {"env": testing.MatchEnv, "num_workers": 2, "framework": "numpy", "seed": 0}


def worker_threads():
    return [x for x in threading.enumerate() if x.name.startswith("worker ")]


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    yield
    assert not worker_threads()


def test_it_learns(backend):
    config = CONFIG | {"framework": backend}
    testing.check_learning(THREADED, config, min_reward=0.9, max_timesteps=100_000)


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_the_workers_step_side_by_side(name):
    meeting = threading.Barrier(2, timeout=60)

    class Waiting(testing.MatchEnv):
        def step(self, action):
            if not vars(self).get("has_met"):
                self.has_met = meeting.wait() >= 0
            return super().step(action)

    with rlcore.build(name, CONFIG | {"num_workers": 0}) as plain:
        algorithm = plain.algorithm.with_updates(worker_set="threads")
    config = {"env": Waiting, "num_envs_per_worker": 1, "timesteps_per_iteration": 100}
    with rlcore.build(algorithm, CONFIG | config) as trainer:
        assert trainer.train()["episodes_total"] > 0


def test_workers_are_added_and_reached_and_the_run_resumes(tmp_path):
    with rlcore.build(THREADED, CONFIG | {"num_envs_per_worker": 1}) as trainer:
        trainer.workers.foreach_env(lambda env: setattr(env, "level", 3))
        trainer.workers.add_workers(1)
        steps = trainer.train()["timesteps_total"]
        assert trainer.workers.foreach_env(lambda env: env.level) == [3] * 3
        assert len(worker_threads()) == 3
        trainer.save(tmp_path)
    with rlcore.restore(tmp_path, algorithm=THREADED) as trainer:
        assert trainer.train()["timesteps_total"] > steps


@pytest.mark.parametrize("method", ["__init__", "step"])
def test_a_workers_error_reaches_the_caller(method):
    def fail(self, *_):
        raise ZeroDivisionError

    config = {"env": type("Broken", (testing.MatchEnv,), {method: fail}), "num_envs_per_worker": 1}
    with pytest.raises(ZeroDivisionError), rlcore.build(THREADED, CONFIG | config) as trainer:
        trainer.train()

"""Real Ray workers, and what happens when they fail."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import rlcore
from rlcore._plugins import host
from rlcore.testing import REFERENCE, MatchEnv, RandomEnv, actor_pid

pytestmark = pytest.mark.ray
CONFIG = {"env": MatchEnv, "seed": 0, "framework": "numpy", "num_workers": 2}


@pytest.fixture(scope="module", autouse=True)
def private_ray():
    rlcore.init(num_cpus=2)
    yield
    rlcore.shutdown()


class Troubled(MatchEnv):
    """On worker 1, at each step count in `at`, it does `what`: once ever if there is a `marker`."""

    def __init__(self, config):
        super().__init__()
        self.config, self.count = config, 0

    def step(self, action):
        self.count += 1
        config = self.config
        if (config.worker_index, config.vector_index, self.count) == (1, 0, config["at"]):
            marker = config.get("marker")
            if not (marker and Path(marker).exists()):
                if marker:
                    Path(marker).touch()
                if config["what"] == "hang":
                    time.sleep(600)
                if config["what"] == "nan":
                    return np.full(2, np.nan), 0, False, False, {}
                raise ValueError("the flux capacitor broke")
        return super().step(action)


def train_until(trainer, condition):
    deadline = time.monotonic() + 120
    while not condition(result := trainer.train()):
        assert time.monotonic() < deadline
    return result


def test_workers_share_weights_statistics_and_metrics_but_not_random_streams():
    def shifted(config):
        assert config.worker_index, "the driver makes no environment"
        low = 10 * config.worker_index
        env = RandomEnv(spaces.Box(0, 30, (1,)))
        env.observe = lambda: np.float32([low + env.np_random.random()])
        return env

    def on_episode_end(episode):
        episode.custom_metrics["worker"] = episode.worker_index

    config = {
        "observation_filter": "MeanStdFilter",
        "callbacks": {"on_episode_end": on_episode_end},
        "evaluation_num_workers": 1,
        "metrics_num_episodes_for_smoothing": 1000,
    }
    rlcore.register_env("shifted", shifted)
    with rlcore.build(REFERENCE, CONFIG | config, "shifted") as trainer:
        first, second = trainer.workers.sample()
        assert (first["actions"] != second["actions"]).any()
        assert not np.allclose(first["obs"] % 1, second["obs"] % 1, atol=1e-3)
        metrics = trainer.workers.episodes.summary()["custom_metrics"]
        assert (metrics["worker_min"], metrics["worker_max"]) == (1, 2)
        trainer.workers.sync_weights()
        assert trainer.get_policy().get_weights()["filter/obs/mean"] == pytest.approx(15.5, abs=0.2)
        trainer.workers.add_workers(1)
        trainer.train()
        weights = trainer.workers.foreach_worker(lambda worker: worker.get_policy().get_weights())
        assert len(weights) == 4
        np.testing.assert_equal(weights[1:], weights[:1] * 3)
        assert trainer.evaluate(5)["episodes"] == 5
        with pytest.raises(ZeroDivisionError):
            trainer.workers.foreach_worker(lambda worker: 1 / (1 - worker.worker_index))
        assert trainer.train()["num_worker_restarts"] == 0


def test_an_idle_or_slow_learner_never_makes_the_queue_grow():
    config = CONFIG | {"num_sgd_iter": 20, "learner_queue_size": 2, "timesteps_per_iteration": 0}
    with rlcore.build(REFERENCE, config) as trainer:
        trainer.train()
        time.sleep(1)
        lengths = [trainer.train()["info"]["learner_queue_length"] for _ in range(30)]
    assert 1 <= max(lengths) <= 2 + 2 * 2


@pytest.mark.parametrize("role", ["worker", "aggregator"])
def test_a_killed_actor_is_replaced_more_often_than_the_cap_on_failures_in_a_row(role):
    config = CONFIG | {"num_workers": 1, "num_aggregation_workers": 1, "max_worker_restarts": 1}
    with rlcore.build(REFERENCE, config) as trainer:
        (victim,) = [a for a in trainer._supervisor.actors if a.spec.remote and a.spec.role == role]
        for kills in (1, 2):
            os.kill(actor_pid(victim), signal.SIGKILL)
            train_until(
                trainer, lambda r, n=kills: r["num_worker_restarts"] == n and not victim.failures
            )
        train_until(trainer, lambda result: result["episode_reward_mean"] > 0.9)


@pytest.mark.parametrize("what", ["raise", "hang"])
def test_training_survives_an_environment_that_fails_once(what, tmp_path):
    trouble = {"what": what, "at": 20, "marker": str(tmp_path / "marker")}
    config = CONFIG | {"num_workers": 1, "env_config": trouble, "sample_timeout_s": 3}
    with rlcore.build(REFERENCE, config, Troubled) as trainer:
        result = train_until(
            trainer, lambda r: r["num_worker_restarts"] and r["episode_reward_mean"] > 0.9
        )
    assert result["num_worker_restarts"] == 1


def test_slow_steps_and_slow_construction_are_not_a_hang():
    class Slow(MatchEnv):
        def __init__(self):
            time.sleep(3)
            super().__init__()

        def step(self, action):
            time.sleep(0.4)
            return super().step(action)

    config = {"num_workers": 1, "num_envs_per_worker": 1, "sample_timeout_s": 2}
    with rlcore.build(REFERENCE, CONFIG | config, Slow) as trainer:
        assert trainer.workers.sample()[0]["valid"].sum() == 8
        assert trainer.workers.remote_workers()[0].generation == 0


def test_a_slow_environment_that_always_crashes_is_not_restarted_for_ever():
    class Doomed(MatchEnv):
        count = 0

        def step(self, action):
            time.sleep(0.4)
            self.count += 1
            return os._exit(1) if self.count == 6 else super().step(action)

    config = {"num_workers": 1, "num_envs_per_worker": 1, "sample_timeout_s": 4}
    with pytest.raises(rlcore.WorkerError, match="2 times in a row"):
        rlcore.run(
            REFERENCE,
            CONFIG | config | {"max_worker_restarts": 1},
            {"training_iteration": 1},
            env=Doomed,
        )


def test_an_error_that_repeats_stops_the_run_with_the_users_traceback_after_saving(tmp_path):
    config = CONFIG | {"env_config": {"what": "raise", "at": 30}, "max_worker_restarts": 1}
    with pytest.raises(rlcore.WorkerError, match=r"(?s)2 times in a row.*in step.*flux capacitor"):
        rlcore.run(REFERENCE, config, {"time_total_s": 120}, env=Troubled, out=tmp_path)
    assert rlcore.load_policy(tmp_path, algorithm=REFERENCE).timestep > 0


def test_a_broken_observation_names_its_remote_worker():
    config = CONFIG | {"num_workers": 1, "env_config": {"what": "nan", "at": 3}}
    with pytest.raises(rlcore.EnvError, match="Troubled on worker 1.*NaN"):
        rlcore.run(REFERENCE, config, {"training_iteration": 9}, env=Troubled)


def test_a_constructors_error_is_raised_at_once():
    with pytest.raises(ZeroDivisionError) as caught:
        rlcore.build(REFERENCE, CONFIG, lambda: 1 / 0)
    assert "<lambda>" in caught.value.__notes__[-1]


def test_a_gpu_that_ray_lacks_is_refused():
    with pytest.raises(rlcore.ConfigError, match="no room for worker 1"):
        rlcore.build(REFERENCE, CONFIG | {"num_gpus_per_worker": 99})


@pytest.mark.faults
def test_building_and_stopping_20_trainers_leaks_nothing():
    me, counts, pids = psutil.Process(), [], []
    for _ in range(21):
        with rlcore.build(REFERENCE, CONFIG | {"num_aggregation_workers": 1}) as trainer:
            trainer.train()
            pids += [actor_pid(a) for a in trainer._supervisor.actors if a.spec.remote]
        if len(pids) in (3, 63):
            _, alive = psutil.wait_procs(
                [psutil.Process(p) for p in pids if psutil.pid_exists(p)], 30
            )
            assert not alive
            counts.append((me.num_threads(), me.num_fds()))
    assert counts[1][0] <= counts[0][0] + 2
    assert counts[1][1] <= counts[0][1] + 4


def test_errors_from_several_workers_are_raised_once_and_not_out_of_a_later_call():
    with rlcore.build(REFERENCE, CONFIG) as trainer:
        with pytest.raises(ZeroDivisionError):
            trainer.workers.foreach_worker(lambda worker: worker.worker_index and 1 / 0)
        assert trainer.workers.foreach_worker(lambda worker: worker.worker_index) == [0, 1, 2]
        assert trainer.train()["num_worker_restarts"] == 0


def test_a_function_may_take_any_time_unless_the_caller_sets_a_limit(caplog):
    with rlcore.build(REFERENCE, CONFIG | {"num_workers": 1, "sample_timeout_s": 2}) as trainer:
        foreach_worker = trainer.workers.foreach_worker
        assert foreach_worker(lambda worker: time.sleep(4 * worker.worker_index)) == [None, None]
        assert "Still waiting for worker 1" in caplog.text
        assert trainer.train()["num_worker_restarts"] == 0
        with pytest.raises(rlcore.WorkerError, match="No answer from worker 1 within 1 s"):
            foreach_worker(lambda worker: time.sleep(600 * worker.worker_index), timeout_seconds=1)
        assert train_until(trainer, lambda result: result["num_worker_restarts"])
        with pytest.raises(rlcore.ConfigError, match="timeout_seconds"):
            foreach_worker(print, timeout_seconds=0)


@pytest.mark.parametrize(("package", "node"), [("rlcore", "has rlcore "), ("absent", "lacks it")])
def test_a_node_with_other_packages_than_the_driver_is_named(monkeypatch, package, node):
    (core,) = [plugin for plugin in host.installed_plugins() if plugin.name == "rlcore"]
    monkeypatch.setattr(core, "name", package)
    monkeypatch.setattr(core, "version", "99")
    with pytest.raises(
        rlcore.ConfigError, match=f"driver has {package} 99, but the node .* {node}"
    ):
        rlcore.build(REFERENCE, CONFIG | {"num_workers": 1})


def test_the_workers_of_a_stopped_trainer_say_so():
    trainer = rlcore.build(REFERENCE, CONFIG | {"num_workers": 1})
    trainer.stop()
    workers = trainer.workers
    for call in (
        workers.sample,
        lambda: workers.add_workers(1),
        lambda: workers.foreach_worker(id),
        lambda: workers.remote_workers()[0].call("describe"),
    ):
        with pytest.raises(rlcore.RunError, match="stopped"):
            call()


def test_a_trainer_whose_ray_was_shut_down_says_so_and_starts_no_other(tmp_path):
    import ray

    with rlcore.build(REFERENCE, CONFIG | {"num_workers": 1}) as trainer:
        rlcore.shutdown()
        with pytest.raises(rlcore.RunError, match="Ray was shut down"):
            trainer.train()
        trainer.save(tmp_path)
    assert not ray.is_initialized()

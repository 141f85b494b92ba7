"""`vectorization_mode: async` gives what `sync` gives, from processes that end with the run."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import rlcore
from rlcore.testing import REFERENCE

SMALL = {
    "framework": "numpy",
    "seed": 0,
    "vectorization_mode": "async",
    "num_envs_per_worker": 2,
    "train_batch_size": 32,
    "timesteps_per_iteration": 64,
    "model": {"fcnet_hiddens": [8]},
}
WORLD = SimpleNamespace(steps=0)


class Doors(gymnasium.Env):
    """Two of four doors are open. The first environment says which in its info, others if asked."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(4)

    def __init__(self, config):
        self.index, self.folder = config.vector_index, config.get("folder")
        self.level, self.bonus, self.fault = 1, 0.0, None

    def set_bonus(self, bonus):
        self.bonus = bonus

    def action_masks(self):
        return self.open if self.index else None

    def _drawn(self):
        first = self.np_random.integers(4)
        self.open = np.roll([1, 1, 0, 0], first)
        # A whole number in one and a fraction in the next, which Gymnasium's batching would cut.
        info = {"cost": self.index / 2 or 0} | ({} if self.index else {"action_mask": self.open})
        return np.float64([first]), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._drawn()

    def step(self, action):
        assert self.open[action], "That door is shut."
        if self.fault and (result := self.fault()):
            return result
        obs, info = self._drawn()
        return obs, self.level * action + self.bonus, self.np_random.random() < 0.1, False, info

    def close(self):
        if self.folder:
            with Path(self.folder, "closed").open("a") as file:
                file.write(str(self.index))


class Global(gymnasium.Env):
    """It counts its steps in its module, and is paid from NumPy's own stream."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, pause=0):
        self.pause = pause

    def reset(self, *, seed=None, options=None):
        WORLD.steps = 0
        return np.zeros(1), {}

    def step(self, action):
        time.sleep(self.pause)
        WORLD.steps, self.paid = WORLD.steps + 1, np.random.random()  # noqa: NPY002
        return np.float32([WORLD.steps]), self.paid, WORLD.steps >= 10, False, {}


def build(env, **config):
    return rlcore.build(REFERENCE, SMALL | config, env)


def pids(trainer):
    return trainer.workers.foreach_env(lambda env: os.getpid())


def spoil(trainer, fault):
    """The second environment calls `fault` in each step."""
    trainer.workers.foreach_env(
        lambda env: setattr(env, "fault", fault if env.index else None), remember=False
    )


def survivors(numbers, timeout=0):
    def lives(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + timeout
    while (found := list(filter(lives, numbers))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return found


def test_it_gives_the_numbers_of_sync_with_masks_curricula_callbacks_and_evaluation():
    def story(mode):
        costs = []
        config = {
            "vectorization_mode": mode,
            "wrappers": [{"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 7}}],
            "env_schedule": {"level": [[0, 2], [200, 9]]},
            "info_keys": ["cost"],
            "callbacks": {"on_episode_step": lambda info: costs.append(info["cost"])},
        }
        with build(Doors, **config) as trainer:
            trainer.train()
            trainer.workers.foreach_env(lambda env: env.set_bonus(0.25))
            result = trainer.train()
            return {
                "costs": costs,
                "levels": trainer.workers.foreach_env(lambda env: (env.index, env.level)),
                "outermost": trainer.workers.foreach_env(type, unwrapped=False),
                "results": [result[x] for x in ("episode_reward_mean", "custom_metrics")],
                "evaluation": trainer.evaluate(3),
                "weights": trainer.get_policy().get_weights(),
            }

    told = story("async")
    np.testing.assert_equal(told, story("sync"))
    assert set(told["costs"]) == {0, 0.5}
    assert told["levels"][1][1] > 2


def test_a_simulator_with_global_state_is_sent_here_runs_and_resumes(tmp_path):
    with pytest.raises(rlcore.ConfigError, match="not independent.*vectorization_mode to async"):
        build(Global, vectorization_mode="sync")
    with build(Global) as trainer:
        assert trainer.train()["episode_len_mean"] == 10
        assert len({*pids(trainer), os.getpid()}) == 3
        assert len(set(trainer.workers.foreach_env(lambda env: env.paid))) == 2
        trainer.save(tmp_path)

    def resumed():
        config = {"env": Global, "num_envs_per_worker": 1}
        with rlcore.restore(tmp_path, config, algorithm=REFERENCE) as trainer:
            assert pids(trainer) != [os.getpid()]
            return trainer.train()["episode_reward_mean"]

    assert resumed() == resumed()


def test_errors_and_an_interrupt_leave_it_usable_and_each_is_closed_once(tmp_path):
    with build(Doors, env_config={"folder": str(tmp_path)}) as trainer:
        children, parent = pids(trainer), os.getpid()
        faults = [
            (lambda: {}["lever"], KeyError, "(?s)lever.*environment process 1"),
            (lambda: (np.zeros(3), 0, False, False, {}), rlcore.EnvError, r"has shape \(3,\)"),
            (lambda: (np.zeros(1), 0, False, {}), rlcore.EnvError, "old Gym"),
            (lambda: (0, 0, 0, 0, {"lock": threading.Lock()}), TypeError, "cannot pickle"),
            (lambda: time.sleep(0.2) or os.kill(parent, signal.SIGINT), KeyboardInterrupt, None),
        ]
        for fault, kind, text in faults:
            spoil(trainer, lambda fault=fault: fault() or time.sleep(0.5))
            with pytest.raises(kind, match=text):
                trainer.train()
        spoil(trainer, None)
        assert trainer.train()["timesteps_total"] >= 64

        first, second = trainer.workers.local_worker().source.environments()
        first.level = 5
        second.set_bonus(bonus=2)
        assert [(x.level, x.bonus) for x in (first, second)] == [(5, 0), (1, 2)]
        assert not hasattr(first, "lever")
    assert sorted((tmp_path / "closed").read_text()) == ["0", "1"]
    assert not survivors(children)


def crash_after_a_fork():
    time.sleep(1000) if not os.fork() else os._exit(7)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), r"died \(-9\)"),
        (lambda: time.sleep(1000), "hung for sample_timeout_s"),
        pytest.param(crash_after_a_fork, r"died \(7\)", marks=pytest.mark.faults),
        pytest.param(
            lambda: os.kill(os.getpid(), signal.SIGSTOP), "hung", marks=pytest.mark.faults
        ),
    ],
)
def test_a_lost_process_is_named_and_all_end_with_what_they_started(fault, cause, tmp_path):
    limit = 3 if "hung" in cause else None
    with build(Doors, sample_timeout_s=limit, env_config={"folder": str(tmp_path)}) as trainer:
        helpers = trainer.workers.foreach_env(lambda env: subprocess.Popen(["sleep", "999"]).pid)
        children = pids(trainer)
        spoil(trainer, fault)
        with pytest.raises(rlcore.WorkerError, match=f"Doors on worker 0: process 1 {cause}"):
            trainer.train()
        assert not survivors(children + helpers, 10)
        assert "0" in (tmp_path / "closed").read_text()
        with pytest.raises(rlcore.WorkerError, match="Restore the run"):
            trainer.train()
        trainer.save(tmp_path / "saved")


SCRIPT = """
import ctypes, os, pathlib, subprocess, sys, time
import gymnasium, numpy as np, rlcore
from rlcore.testing import REFERENCE

print("The script runs.", flush=True)

class Slow(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.helper, self.steps = subprocess.Popen(["sleep", "999"]), 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.steps == 40:
            pathlib.Path(f"{os.getpid()}-{self.helper.pid}.pids").touch()
            STUCK
        time.sleep(0.005)
        return 0, 1.0, False, False, {}

    def close(self):
        pathlib.Path(f"{os.getpid()}.closed").touch()

gymnasium.register("Slow-v0", "__main__:Slow")
rlcore.run(REFERENCE, CONFIG, env="Slow-v0", out="run")
"""


@pytest.mark.parametrize(
    ("number", "stuck"),
    [
        (signal.SIGINT, "pass"),
        (signal.SIGKILL, "pass"),
        pytest.param(signal.SIGINT, "time.sleep(999)", marks=pytest.mark.faults),
        pytest.param(signal.SIGKILL, "time.sleep(999)", marks=pytest.mark.faults),
        pytest.param(
            signal.SIGKILL,
            "self.helper.kill(); ctypes.PyDLL(None).sleep(999)",
            marks=pytest.mark.faults,
        ),
    ],
)
def test_an_unguarded_script_runs_once_and_no_process_outlives_it(number, stuck, tmp_path):
    config = SMALL | {"sample_timeout_s": 3 if "PyDLL" in stuck else None}
    (tmp_path / "train.py").write_text(
        SCRIPT.replace("STUCK", stuck).replace("CONFIG", str(config))
    )
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "train.py"], **options) as process:
        try:
            while len(files := list(tmp_path.glob("*.pids"))) < 2:
                assert process.poll() is None
                time.sleep(0.05)
            started = [x.pid for x in psutil.Process(process.pid).children(recursive=True)]
            assert {int(x) for file in files for x in file.stem.split("-")} <= set(started)
            os.killpg(process.pid, number) if number == signal.SIGINT else process.kill()
            assert process.communicate(timeout=60)[0] == b"The script runs.\n"
        finally:
            process.kill()
    assert not survivors(started, 30)
    if number == signal.SIGINT or stuck == "pass":
        assert len(list(tmp_path.glob("*.closed"))) == 2
    if number == signal.SIGINT:
        assert rlcore.load_policy(tmp_path / "run", algorithm=REFERENCE).timestep >= 64


def test_it_is_refused_where_it_cannot_act():
    def vector():
        return SyncVectorEnv([Global])

    with pytest.raises(rlcore.ConfigError, match="vectorization_mode async.*a SyncVectorEnv"):
        build(vector, num_envs_per_worker=1)
    with pytest.raises(rlcore.ConfigError, match="source of its own. Remove vectorization_mode"):
        rlcore.build(REFERENCE.with_updates(source=rlcore.api.Source), SMALL)
    with pytest.raises(rlcore.ConfigError, match="processes would need.*num_envs_per_worker"):
        build(Global, num_envs_per_worker=10**6)


def test_it_is_refused_for_games_and_for_ataris_own_vector():
    pytest.importorskip("ale_py")
    pytest.importorskip("pettingzoo")
    with pytest.raises(rlcore.ConfigError, match="threads of its own"):
        build("ALE/Pong-v5")
    with pytest.raises(rlcore.ConfigError, match="async takes single Gymnasium environments"):
        build("pettingzoo:ParallelEnv", num_envs_per_worker=1)


def test_it_acts_on_an_id_with_a_vector_of_its_own_beside_a_framework(backend):
    with build("CartPole-v1", framework=backend, num_envs_per_worker=1) as trainer:
        trainer.train()
        assert pids(trainer) != [os.getpid()]
        assert trainer.evaluate(1)["episode_len_mean"] > 1


@pytest.mark.parametrize(
    ("mode", "pause", "count"), [("sync", 5e-3, 1), ("sync", 0, 0), ("async", 5e-3, 0)]
)
def test_a_run_that_waits_for_its_environments_names_the_setting(mode, pause, count, monkeypatch):
    monkeypatch.setattr("rlcore._training.health._SLOW_FOR_S", 0)
    config = {"vectorization_mode": mode, "env_config": {"pause": pause}, "num_envs_per_worker": 1}
    with build(Global, **config) as trainer:
        said = [text for _ in range(3) for text in trainer.train()["warnings"]]
    advice = "Set vectorization_mode to async and raise num_envs_per_worker."
    assert [text.endswith(advice) for text in said] == [True] * count


@pytest.mark.ray
@pytest.mark.slow
def test_a_remote_worker_that_loses_a_process_is_replaced_at_the_same_level():
    with build(Doors, num_workers=1, env_schedule={"level": [[0, 3], [1, 4]]}) as trainer:
        trainer.train()
        trainer.workers.foreach_env(lambda env: env.set_bonus(0.25))
        children = pids(trainer)
        os.kill(children[0], signal.SIGKILL)
        while not trainer.train()["num_worker_restarts"]:
            pass
        assert trainer.workers.foreach_env(lambda env: (env.level, env.bonus)) == [(4, 0.25)] * 2
        children += pids(trainer)
    assert not survivors(children, 30)

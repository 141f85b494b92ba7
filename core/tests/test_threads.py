"""The learner's threads follow the free cores. The load is made up, so nothing is timed."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import rlcore
from rlcore._base.machine import others_seconds, usable_cores
from rlcore._settings.base import Settings
from rlcore._training import threads
from rlcore.testing import REFERENCE, RandomEnv


class Machine:
    """Eight cores, of which other programs hold `load`."""

    load = now = taken = 0.0

    def sleep(self, seconds):
        self.now, self.taken = self.now + seconds, self.taken + seconds * self.load


@pytest.fixture
def machine(monkeypatch):
    made = Machine()
    monkeypatch.setattr(
        threads, "time", SimpleNamespace(sleep=made.sleep, monotonic=lambda: made.now)
    )
    monkeypatch.setattr(threads, "others_seconds", lambda: made.taken)
    monkeypatch.setattr(threads, "allowed_cores", lambda: 8)
    monkeypatch.setattr(threads, "usable_cores", lambda: 8)
    return made


def followed(machine, learner, loads):
    counts = []
    backend = SimpleNamespace(name="any", changes_threads=True, set_threads=counts.append)
    for machine.load in loads:
        machine.sleep(1)
        learner.follow(backend)
    return counts


@pytest.mark.parametrize(
    ("load", "workers", "count"), [(0, 0, 8), (0.1, 0, 8), (0.7, 0, 7), (20, 0, 1), (2, 2, 6)]
)
def test_a_run_starts_on_the_free_cores(machine, load, workers, count):
    machine.load = load
    assert threads.LearnerThreads(Settings(num_workers=workers)).choose(True) == count


def test_cores_are_given_up_and_taken_back(machine):
    learner = threads.LearnerThreads(Settings(num_workers=0))
    learner.choose(True)
    assert followed(machine, learner, [0, 3, 3, 8, 0]) == [5, 1, 8]


@pytest.mark.parametrize(("given", "count"), [(4, 4), (None, 1)])
def test_a_given_count_stays_and_so_does_a_small_networks_one_thread(machine, given, count):
    learner = threads.LearnerThreads(Settings(num_workers=0, num_learner_threads=given))
    assert learner.choose(False) == count
    assert followed(machine, learner, [8, 0]) == []


def test_another_programs_work_is_seen():
    before = others_seconds()
    spin = "import time\nwhile time.process_time() < 0.3: pass"
    subprocess.run([sys.executable, "-c", spin], check=True)
    assert others_seconds() - before > 0.2


def test_threads_that_train_take_turns():
    config = {"env": RandomEnv, "framework": "numpy", "timesteps_per_iteration": 1}
    with rlcore.build(REFERENCE, config) as trainer, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: trainer.train(), range(40)))
    assert sorted(x["training_iteration"] for x in results) == list(range(1, 41))
    assert sum(x["timesteps_this_iter"] for x in results) == trainer.get_policy().timestep


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_threads_stay_within_a_containers_quota(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("rlcore._base.machine._CGROUP", tmp_path)
    monkeypatch.setattr("rlcore._base.machine.allowed_cores", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert usable_cores() == cores

"""What Windows and Intel Macs do differently, acted out here."""

import errno
import os
import sys
from functools import partial

import pytest

import rlcore
from rlcore._actors.local import ChildActor
from rlcore.interfaces.actors import ActorSpec
from rlcore.testing import REFERENCE, MatchEnv


@pytest.fixture
def child():
    def build(generation):
        return dict(os.environ)

    actor = ChildActor(ActorSpec("environment", 0, build, remote=False), (), 1, 60)
    yield actor
    actor.close()


def test_a_child_keeps_off_the_gpu_in_every_framework(child):
    assert child.call("get", "CUDA_VISIBLE_DEVICES") == ""
    assert child.call("get", "JAX_PLATFORMS") == "cpu"


def test_a_dead_child_is_replaced_where_writing_to_it_is_an_invalid_argument(child):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    child._process.kill()
    child._process.wait()
    child._process.stdin.write = child._process.stdin.flush = refuse
    assert child.call("get", "OMP_NUM_THREADS") == "1"
    assert child.generation == 1


def test_without_ray_a_run_trains_in_one_process_and_workers_are_refused(monkeypatch):
    monkeypatch.setattr("rlcore._actors.runtime.is_running", lambda: False)
    monkeypatch.setitem(sys.modules, "ray", None)
    build = partial(rlcore.build, REFERENCE, env=MatchEnv)
    with build({"framework": "numpy"}) as trainer:
        assert trainer.train()["timesteps_total"] > 0
    with pytest.raises(rlcore.ConfigError, match="need Ray.*num_workers to 0"):
        build({"framework": "numpy", "num_workers": 1})

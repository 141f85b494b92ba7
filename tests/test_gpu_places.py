"""Who gets which GPU, on a Ray that is told that it has two."""

import os

import pytest

import rlcore
from rlcore._actors.placement import Room
from rlcore._actors.runtime import shutdown
from rlcore._builtin.numpy_backend import NumpyBackend
from rlcore.testing import REFERENCE, RandomEnv

CONFIG = {"env": RandomEnv, "framework": "numpy", "num_workers": 1, "num_gpus": 1}


@pytest.fixture(scope="module")
def _two_gpus():
    shutdown()
    rlcore.init(2, num_gpus=2)
    yield
    shutdown()


@pytest.fixture
def gpus(_two_gpus, monkeypatch):
    monkeypatch.setattr(NumpyBackend, "devices", lambda self, count, fake: [None] * max(count, 1))


def devices_of_workers(**config):
    with rlcore.build(REFERENCE, CONFIG | config) as trainer:
        found = trainer.workers.foreach_worker(lambda _: os.environ.get("CUDA_VISIBLE_DEVICES"))
    return found[1:]


@pytest.mark.ray
def test_workers_keep_off_the_learners_gpu_and_evaluation_takes_none(gpus, caplog):
    for _ in range(2):  # The second run needs what the first has held.
        assert devices_of_workers(num_gpus_per_worker=1, evaluation_num_workers=1) == ["1"]
    assert "share its own" not in caplog.text


@pytest.mark.ray
@pytest.mark.parametrize(("share", "platforms"), [(0, "cpu"), (1, None)])
def test_jax_stays_on_the_cpu_in_a_worker_without_a_gpu(gpus, share, platforms):
    with rlcore.build(REFERENCE, CONFIG | {"num_gpus_per_worker": share}) as trainer:
        found = trainer.workers.foreach_worker(lambda _: os.environ.get("JAX_PLATFORMS"))
    assert found[1] == (platforms or os.environ.get("JAX_PLATFORMS"))


@pytest.mark.ray
def test_where_no_gpu_is_spare_the_learner_shares_and_says_so(gpus, caplog):
    assert sorted(devices_of_workers(num_gpus_per_worker=1, num_workers=2)) == ["0", "1"]
    assert "share its own" in caplog.text


@pytest.mark.ray
def test_fractions_that_fit_only_when_pooled_are_refused(gpus):
    with pytest.raises(rlcore.ConfigError, match="one device"):
        devices_of_workers(num_gpus=0, num_gpus_per_worker=0.6, num_workers=3)


@pytest.mark.parametrize(
    ("shares", "fit"),
    [([0.5] * 5, 4), ([1 / 3] * 7, 6), ([0.6, 0.6, 0.4, 0.5], 3), ([2, 0.1], 1), ([0.1, 2], 1)],
)
def test_a_fraction_lies_on_one_device(shares, fit):
    room = Room({"CPU": 1, "GPU": 2})
    assert sum(room.take({"CPU": 0, "GPU": share}) for share in shares) == fit


def test_the_advice_names_the_setting_that_asked_for_a_gpu():
    config = {"input": {"obs": [0.5], "actions": [0]}, "framework": "numpy", "gpu": True}
    with pytest.raises(rlcore.ConfigError, match="Set gpu to false, or"):
        rlcore.build("BC", config)

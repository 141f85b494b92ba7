"""One loss on every backend, and on any number of devices."""

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import check_backend_parity, check_shard_equivalence, installed_backends

MIXED = spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2), spaces.Box(-1, 1, (2,))])
MODELS = {
    "MLP": {},
    "LSTM": {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 5, "lstm_use_prev_action": True},
}


@pytest.fixture(params=MODELS)
def config(request, make_sample):
    model = {"fcnet_hiddens": [16], **MODELS[request.param]}
    return {"input": make_sample(action_space=MIXED).columns, "model": model, "batch_size": 35}


def test_a_backend_matches_numpy(framework, config):
    check_backend_parity("BC", config, ["numpy", framework])


def test_frameworks_agree_on_images(make_sample):
    frameworks = [name for name in installed_backends() if name in ("torch", "tf")]
    if len(frameworks) < 2:
        pytest.skip("needs torch and TensorFlow")
    data = make_sample(spaces.Box(0, 255, (20, 20, 3), np.uint8)).columns
    check_backend_parity("BC", {"input": data, "model": {"dim": 16}, "batch_size": 8}, frameworks)


def test_fake_gpus_give_one_devices_gradients(backend, config):
    check_shard_equivalence("BC", config | {"framework": backend})


@pytest.mark.gpu(2)
def test_real_gpus_give_one_devices_gradients(framework, config):
    settings = config | {"framework": framework}
    check_shard_equivalence("BC", settings, counts=[2], fake_gpus=False, tolerance=1e-3)


@pytest.mark.gpu(2)
@pytest.mark.ray
def test_the_driver_and_a_worker_train_on_gpus(framework, balanced_poles):
    config = {"input": balanced_poles, "gpu": True, "use_gpu_for_workers": True}
    with rlcore.build("BC", config | {"framework": framework}) as trainer:
        assert trainer.train()["mean_loss"] > trainer.train()["mean_loss"]

"""What a GPU needs, shown on the `meta` device, whose tensors raise when the host reads them."""

import numpy as np
import pytest
import torch

import rlcore
from rlcore.api import numpy_ops
from rlcore.testing import REFERENCE, RandomEnv, first_batches
from rlcore_torch import kernels, products
from rlcore_torch.backend import TorchBackend, fetched_together
from rlcore_torch.ops import TorchOps

CONFIG = {"env": RandomEnv, "seed": 0, "framework": "torch", "num_envs_per_worker": 4}


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("name", ["reference", "IMPALA", "DQN"])
def test_an_update_copies_to_the_host_once(name, replicas, monkeypatch):
    if name != "reference":
        pytest.importorskip({"IMPALA": "rlcore_impala", "DQN": "rlcore_apex"}[name])
    algorithm = REFERENCE if name == "reference" else name
    (batch,), copies, events = first_batches(algorithm, CONFIG), [], []
    gradients, stage = TorchBackend.gradients, TorchBackend.stage

    def arrays(self, tensors):
        copies.append(tensors)
        return [np.zeros(x.shape, np.float32) for x in tensors]

    def staged(self, columns, device):
        assert replicas == 1 or all(x.flags.c_contiguous for x in columns.values())
        return stage(self, columns, device)

    with rlcore.build(algorithm, CONFIG | {"num_gpus": replicas, "_fake_gpus": True}) as trainer:
        policy = trainer.get_policy()
    monkeypatch.setattr(TorchBackend, "devices", lambda *_: [torch.device("meta")] * replicas)
    type(policy).__init__(policy, policy.architecture, 0, policy.clock, replicas)
    monkeypatch.setattr(TorchBackend, "arrays", arrays)
    monkeypatch.setattr(TorchBackend, "stage", staged)
    monkeypatch.setattr(TorchBackend, "move", lambda _, x, __: events.append("move") or x)
    monkeypatch.setattr(TorchBackend, "gradients", lambda *x: events.append("run") or gradients(*x))
    policy.learn_on_batch(batch)
    assert len(copies) == 1
    assert all(x.is_meta for x in copies[0])
    # A copy between two replicas' work would wait for the first.
    assert events[events.index("run") :][:replicas] == ["run"] * replicas


def test_tensors_of_any_kind_are_fetched_together():
    tensors = [torch.tensor([True]), torch.arange(6.0).reshape(2, 3).T, torch.tensor(7)]
    for found, tensor in zip(fetched_together(tensors), tensors, strict=True):
        np.testing.assert_array_equal(found, tensor.numpy(), strict=True)


@pytest.mark.parametrize("length", [1, 2, 7, 32])
def test_the_sum_by_doubling_is_the_discounted_sum(length):
    x, discount = np.random.default_rng(0).random((2, length, 3), np.float32)
    found = kernels.doubling_sum(torch.from_numpy(x), torch.from_numpy(discount))
    np.testing.assert_allclose(found, numpy_ops.discounted_sum(x, discount), rtol=1e-5)


def test_numpys_products_give_torchs_values_and_gradients(monkeypatch):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((5, 32), (32, 40), (40,))]
    results = []
    for prefers in (True, False):
        monkeypatch.setattr(products, "prefers_numpy", lambda prefers=prefers: prefers)
        y = TorchOps().dense(*inputs)
        assert ("Addmm" in y.grad_fn.name()) != prefers
        results.append([y, *torch.autograd.grad(y.sin().sum(), inputs)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)

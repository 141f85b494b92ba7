"""TF32 is off while a replica computes on a GPU. Its switches work without one."""

import subprocess
import sys

import pytest

PROGRAM = """
import contextlib, torch
from rlcore_torch.backend import TorchBackend

torch.cuda.device = contextlib.nullcontext
b, backend, gpu = torch.backends, TorchBackend(), torch.device("cuda", 0)

def switches():
    parts = b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul
    return [part.fp32_precision for part in parts]

for choice in (
    "",
    "torch.set_float32_matmul_precision('medium')",
    "b.cudnn.rnn.fp32_precision = 'ieee'",
    "b.fp32_precision = 'tf32'",
):
    exec(choice)
    before = switches()
    assert "tf32" in before
    with backend.on(gpu):
        with backend.on(gpu):
            pass
        assert "tf32" not in switches()[:3], (choice, switches())
    assert switches() == before, (choice, before, switches())
"""


def test_a_gpu_computes_in_true_float32_and_the_programs_choice_comes_back():
    if not hasattr(pytest.importorskip("torch").backends, "fp32_precision"):
        pytest.skip("it reads the switches of torch 2.9")
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=300)

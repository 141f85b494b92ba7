"""What the backend settles for the process: precision, GPU memory and the cache."""

import os

import jax
import numpy as np
import pytest
from jax._src.lru_cache import LRUCache
from jaxlib import xla_client

import rlcore
from rlcore import testing
from rlcore_jax import convolution, process
from rlcore_jax.backend import JaxBackend
from rlcore_jax.ops import JaxOps


def test_a_gpus_products_and_convolutions_are_true_float32():
    def loss(x, w, kernel):
        seen = convolution.convolve(x, kernel, 0.0, 1, (0,) * 4, JaxOps().dense, np.float32)
        return JaxOps().dense(seen.reshape(2, -1), w, 0.0).sum()

    arrays = [np.ones(shape, np.float32) for shape in ((2, 3, 3, 1), (4, 5), (1, 2, 2, 1))]
    with JaxBackend().on("gpu:0"):
        traced = jax.jit(jax.grad(loss, (0, 1, 2))).trace(*arrays)
        program = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
    for kind in ("stablehlo.dot_general", "stablehlo.convolution"):
        lines = [line for line in program if kind in line]
        assert lines and all(line.count("HIGHEST") == 2 for line in lines)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_run_computes_in_float32_and_leaves_the_programs_choice(compiled, monkeypatch):
    seen, dense = set(), JaxOps.dense

    def watched(*arguments):
        seen.add(jax.config.jax_default_matmul_precision)
        return dense(*arguments)

    monkeypatch.setattr(JaxOps, "dense", watched)
    config = {"framework": "jax", "compile": compiled, "timesteps_per_iteration": 0}
    with jax.default_matmul_precision("bfloat16"):
        with rlcore.build(testing.REFERENCE, config, testing.MatchEnv) as trainer:
            trainer.train()
        assert jax.config.jax_default_matmul_precision == "bfloat16"
    assert seen == {"float32"}


@pytest.mark.parametrize(
    ("chosen", "preallocates"),
    [
        ({}, False),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, True),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}, None),
    ],
)
def test_gpu_memory_is_taken_as_needed_unless_the_user_chooses(chosen, preallocates, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(chosen))
    process.share_gpu_memory()
    assert xla_client.generate_pjrt_gpu_plugin_options().get("preallocate") is preallocates


def test_an_entry_that_a_crash_left_unfinished_spoils_no_later_write(tmp_path):
    cache = LRUCache(str(tmp_path), max_size=1000)
    cache.put("whole", b"1")
    cache.put("cut", b"2")
    (tmp_path / "cut-atime").unlink()
    process._drop_unfinished(tmp_path)
    cache.put("later", b"3")
    assert list(map(cache.get, ("whole", "cut", "later"))) == [b"1", None, b"3"]

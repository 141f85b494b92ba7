"""The backend on built-in networks: conformance, learning and tracing."""

import numpy as np
import pytest

import rlcore
from rlcore.api import numpy_ops
from rlcore.testing import (
    REFERENCE,
    CueEnv,
    MaskedEnv,
    RandomEnv,
    check_backend_conformance,
    check_backend_parity,
    check_learning,
    check_single_actions,
    first_batches,
)
from rlcore_tf import tracing
from rlcore_tf.backend import TfBackend
from rlcore_tf.loading import tf

CONFIG = {"env": RandomEnv, "framework": "tf", "seed": 0}


@pytest.fixture
def seen(monkeypatch):
    """For each time that a loss runs, whether it runs eagerly."""
    found, gradients = [], TfBackend.gradients

    def spy(*arguments):
        found.append(tf.executing_eagerly())
        return gradients(*arguments)

    monkeypatch.setattr(TfBackend, "gradients", spy)
    return found


def test_conforms():
    check_backend_conformance("tf")


def test_an_lstm_learns_a_memory_task():
    model = {"use_lstm": True, "lstm_cell_size": 16, "max_seq_len": 8}
    check_learning(REFERENCE, CONFIG | {"env": CueEnv, "model": model}, 0.9, 60_000)


def test_action_masks_match_numpy():
    check_backend_parity(REFERENCE, {"env": MaskedEnv, "lr": 1e-3}, ["numpy", "tf"])


@pytest.mark.parametrize("rows", [1, 2, 7, 8, 33])
def test_discounted_sums_of_any_length(rows):
    x, discount = np.random.default_rng(0).random((2, rows, 3), np.float32)
    discount[rows // 2, 0] = 0
    found = TfBackend.ops.discounted_sum(tf.constant(x), tf.constant(discount))
    np.testing.assert_allclose(found, numpy_ops.discounted_sum(x, discount), 1e-5)


@pytest.mark.parametrize("name", ["tf", "tf2"])
def test_the_loss_is_traced_once_while_the_rate_changes(name, seen):
    config = CONFIG | {"framework": name, "lr_schedule": [[0, 1e-3], [5000, 1e-5]]}
    with rlcore.build(REFERENCE, config) as trainer:
        results = [trainer.train()["info"]["learner"]["default_policy"] for _ in range(3)]
        check_single_actions(trainer)
    assert results[0]["cur_lr"] > results[-1]["cur_lr"]
    assert seen == [False]


def test_each_shape_is_traced_once(seen):
    (wide,) = first_batches(REFERENCE, CONFIG)
    narrow = {key: x[:, :5] for key, x in wide.items()}
    with rlcore.build(REFERENCE, CONFIG) as trainer:
        for batch in (wide, narrow, wide, narrow):
            trainer.get_policy().learn_on_batch(batch)
    assert len(seen) == 2


def test_tfe_runs_every_update_eagerly_and_gives_the_same_numbers(seen):
    check_backend_parity(REFERENCE, CONFIG, ["tfe", "tf"], updates=3)
    assert seen == [True] * 4 + [False] * 2


def test_xla_takes_over_without_a_new_trace_or_new_numbers(monkeypatch, seen):
    monkeypatch.setattr(tracing, "XLA_AFTER_CALLS", 3)
    swapped, with_xla = [], tracing._Graph.with_xla

    def watched(graph, leaves):
        compiled = with_xla(graph, leaves)
        swapped.append(compiled is not graph)
        return compiled

    monkeypatch.setattr(tracing._Graph, "with_xla", watched)
    check_backend_parity(REFERENCE, CONFIG | {"lr": 1e-3}, ["numpy", "tf"])
    assert swapped == [True]
    assert seen.count(False) == 2  # Once for the gradients alone, and once for the updates.


def test_what_xla_cannot_compile_runs_without_it(monkeypatch, caplog):
    monkeypatch.setattr(tracing, "XLA_AFTER_CALLS", 2)
    caplog.set_level("INFO", "rlcore")
    traced = tracing.Traced(lambda x: tf.numpy_function(np.square, [x], tf.float32), xla=True)
    assert [float(traced(tf.constant(x))) for x in (1.0, 2.0, 3.0)] == [1, 4, 9]
    assert "without XLA" in caplog.text


def test_the_shape_that_went_unused_for_longest_is_forgotten(monkeypatch):
    monkeypatch.setattr(tracing, "MAX_TRACES", 2)
    sizes = []
    traced = tracing.Traced(lambda x: sizes.append(x.shape[0]) or -x, xla=False)
    for size in (1, 2, 1, 3, 1, 2):
        assert traced(tf.ones(size)).shape == [size]
    assert sizes == [1, 2, 3, 2]


def test_a_traced_function_keeps_the_order_of_keys():
    traced = tracing.Traced(lambda xs: {key: x + 1 for key, x in xs.items()}, xla=False)
    for keys in ("ba", "ab"):
        found = traced({key: tf.constant(float(ord(key))) for key in keys})
        assert [(key, float(x)) for key, x in found.items()] == [(k, ord(k) + 1) for k in keys]

from pathlib import Path

import numpy as np
import pytest

from rlcore_bc.datasets import progress
from rlcore_bc.datasets.dataset import open_dataset
from rlcore_bc.feeding.shares import hold_out, share_of
from rlcore_bc.feeding.store import StepStore


@pytest.mark.parametrize(("count", "fraction", "held"), [(21, 0.1, 2), (1, 0.9, 0), (9, 0, 0)])
def test_held_out_episodes_are_not_trained_on(count, fraction, held):
    training, validation = hold_out(count, fraction)
    assert len(validation) == held
    assert sorted([*training, *validation]) == list(range(count))


@pytest.mark.parametrize("workers", [1, 2, 3, 7])
def test_every_training_step_is_in_one_share(workers):
    lengths, training = np.array([7, 100, 1, 12, 5]), np.array([0, 2, 3, 4])
    steps = [(episode, step) for episode in training for step in range(lengths[episode])]
    owned = []
    for index in range(workers):
        share = share_of(training, lengths, index, workers)
        held = [step for step in steps if step[0] in share.episodes]
        owned += [held[position] for position in share.own]
        assert abs(len(share.own) - len(steps) / workers) < 1
    assert owned == steps


def test_no_share_is_empty():
    assert all(share_of(np.array([0]), np.array([2]), index, 5).own for index in range(5))


def test_any_episodes_can_be_read_alone(kind, sample, tmp_path, columns_of):
    columns = columns_of(open_dataset(sample.save(kind, tmp_path)), [1, 3])
    own = np.isin(sample.columns["eps_id"], [1, 3])
    np.testing.assert_equal(columns, {name: v[own] for name, v in sample.columns.items()})


def test_a_share_leaves_other_files_and_lines_alone(sample, tmp_path, columns_of):
    others, own = Path(sample.save("npz", tmp_path)), Path(sample.save("json", tmp_path))
    dataset = open_dataset([others, own])
    others.unlink()
    own.write_text("not JSON\n" + own.read_text().split("\n", 1)[1])
    np.testing.assert_equal(columns_of(dataset, [7])["obs"], sample.columns["obs"][-5:])


@pytest.mark.parametrize("memory_bytes", [0, 10**6])
def test_the_store_gives_the_same_rows_from_disk_and_from_memory(memory_bytes):
    random = np.random.default_rng(0)
    columns = {
        "image": random.integers(256, size=(50, 3, 3), dtype=np.uint8),
        "a": random.random(50),
    }
    store = StepStore(50, memory_bytes)
    for positions in (np.arange(30, 50), random.permutation(30)):
        store.put(positions, {name: values[positions] for name, values in columns.items()})
    positions = np.array([[3, 4, 5], [49, 0, 0]])
    np.testing.assert_equal(store.take(positions), {n: v[positions] for n, v in columns.items()})
    assert store.on_disk == (memory_bytes == 0)
    store.close()


def test_only_long_reads_show_progress(sample, tmp_path, capsys, monkeypatch, columns_of):
    path = sample.save("json", tmp_path)
    open_dataset(path)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "_FIRST_AFTER_S", 0)
    monkeypatch.setattr(progress, "_EVERY_S", 0)
    columns_of(open_dataset(path))
    out, err = capsys.readouterr()
    assert not out
    assert "Checking the input: 100%, 25 steps\nReading: 24%, 6 steps" in err

"""What a run folder holds stays whole, and stays data, through mishaps."""

import csv
import errno
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import rlcore
from rlcore.testing import ConstantEnv

SMALL = {"framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [8]}}
SMALL |= {"num_envs_per_worker": 2, "train_batch_size": 64, "timesteps_per_iteration": 1}


def run(folder, iterations, **config):
    stop = {"training_iteration": iterations}
    config = SMALL | {"env": ConstantEnv} | config
    return rlcore.run("IMPALA", config, stop, out=folder, resume=True)


def rows(folder):
    with (folder / "progress.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_iteration_whose_callback_fails_keeps_its_row(error, tmp_path):
    def fail(trainer, result):
        if result["training_iteration"] == 3:
            raise error

    with pytest.raises(error):
        run(tmp_path, 5, callbacks={"on_train_result": fail})
    run(tmp_path, 5, callbacks=None)
    assert [row["training_iteration"] for row in rows(tmp_path)] == list("12345")


def test_text_in_the_table_stays_text(tmp_path):
    def note(trainer, result):
        result |= {"note": "a\rb", "=key": "=1+1"}

    run(tmp_path, 2, callbacks={"on_train_result": note})
    assert [(row["note"], row["'=key"]) for row in rows(tmp_path)] == [("a\rb", "'=1+1")] * 2


def test_only_a_damaged_checkpoint_that_may_be_the_latest_is_in_the_way(tmp_path):
    run(tmp_path, 3, checkpoint_freq=1)
    (tmp_path / "checkpoints/000002/checkpoint.json").write_text("{")
    assert run(tmp_path, 4)[0]["training_iteration"] == 4
    (tmp_path / "checkpoints/000004/checkpoint.json").write_text("{")
    with pytest.raises(rlcore.CheckpointError, match="000004.*damaged"):
        rlcore.load_policy(tmp_path)


def test_saving_needs_neither_chmod_nor_a_folders_fsync(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    flush = os.fsync
    monkeypatch.setattr(os, "chmod", refuse)
    monkeypatch.setattr(
        os, "fsync", lambda fd: (refuse if stat.S_ISDIR(os.fstat(fd).st_mode) else flush)(fd)
    )
    steps = run(tmp_path, 1)[0]["timesteps_total"]
    assert rlcore.load_policy(tmp_path).timestep == steps


def test_a_checkpoint_cannot_make_its_folder_importable(tmp_path):
    run(tmp_path, 1)
    manifest = max(tmp_path.glob("checkpoints/*/checkpoint.json"))
    data = json.loads(manifest.read_text())
    data["config"]["env"] = "gymnasium.envs.phys2d.cartpole:CartPoleJaxEnv"
    manifest.write_text(json.dumps(data))
    (tmp_path / "flax.py").write_text("open('ran', 'w')")
    command = [Path(sys.executable).with_name("rlcore"), "evaluate", "."]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "CartPoleJaxEnv" in done.stderr
    assert not (tmp_path / "ran").exists()

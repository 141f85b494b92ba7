"""What a run that fails leaves behind, and what it says."""

import errno
from pathlib import Path

import pytest

import rlcore
from rlcore._cli.next_steps import _typed
from rlcore.testing import REFERENCE, RandomEnv

CONFIG = {"framework": "numpy", "train_batch_size": 32, "timesteps_per_iteration": 1}
BROKEN = """
from rlcore.testing import RandomEnv
class Broken(RandomEnv):
    def reward(self, action):
        raise OSError("unplugged")
"""


@pytest.mark.parametrize("out", ["", "--out new", "--out mine"])
def test_a_run_that_fails_before_its_first_update_leaves_nothing(out, cli, tmp_path):
    (tmp_path / "broken.py").write_text(BROKEN)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    done = cli(f"train PPO --env broken:Broken --framework numpy {out}", status=1)
    assert "unplugged" in done.stderr
    left = {x.name for x in tmp_path.rglob("*") if "__pycache__" not in x.parts}
    assert left - {"runs", ".lock"} == {"broken.py", "mine", "notes.txt"}


def test_a_resumed_run_that_fails_at_once_keeps_everything(tmp_path, monkeypatch):
    rlcore.run(REFERENCE, CONFIG, {"training_iteration": 1}, env=RandomEnv, out=tmp_path)
    monkeypatch.setattr(RandomEnv, "reward", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rlcore.run(REFERENCE, {}, {"training_iteration": 2}, out=tmp_path, resume=True)
    assert rlcore.load_policy(tmp_path, algorithm=REFERENCE).timestep > 0


def test_a_full_disk_while_resuming_is_a_message(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    rlcore.run(REFERENCE, CONFIG, {"training_iteration": 1}, env=RandomEnv, out=tmp_path)
    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(rlcore.RunError, match="No space left"):
        rlcore.run(REFERENCE, {}, {"training_iteration": 2}, out=tmp_path, resume=True)
    assert rlcore.load_policy(tmp_path, algorithm=REFERENCE).timestep > 0


def test_a_folder_that_looks_like_a_flag_is_hinted_as_a_path():
    assert _typed(Path("-x")) == "./-x"


def test_a_settings_file_that_names_no_algorithm_says_which_key(cli, tmp_path):
    (tmp_path / "mine.yaml").write_text("env: CartPole-v1\n")
    assert "mine.yaml has no key `run`" in cli("train --config mine.yaml", status=2).stderr

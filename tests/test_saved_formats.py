"""Checkpoints that earlier releases wrote keep opening, whole."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import rlcore
from rlcore._checkpoints.files import FORMAT_VERSION, Checkpoint

FIXTURES = Path(__file__).with_name("checkpoints")
SAVED = sorted(file.parent for file in FIXTURES.glob("v*/*/checkpoint.json"))


def test_every_format_version_has_fixtures():
    assert {folder.parent.name for folder in SAVED} == {f"v{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("folder", SAVED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_saved_checkpoint_acts_as_it_did_and_trains_on(folder, tmp_path):
    expected = json.loads((folder / "expected.json").read_text())
    answer = runpy.run_path(str(FIXTURES / "write.py"))["answer"]
    assert answer(rlcore.load_policy(folder)) == pytest.approx(expected["answer"], abs=1e-5)
    with rlcore.restore(folder) as trainer:
        old, new = Checkpoint.read(folder), Checkpoint.read(Path(trainer.save(tmp_path)))
        result = trainer.train()
    for part in ("weights", "learner"):
        np.testing.assert_equal(new.arrays(part), old.arrays(part))
    # Replay may be dealt out over the shards anew.
    kept = [[x for k, x in c.arrays("optimizer").items() if k.endswith("/obs")] for c in (new, old)]
    assert sum(x.size for x in kept[0]) == sum(x.size for x in kept[1])
    assert result["training_iteration"] == 2
    assert result["timesteps_total"] == expected["timesteps"] + result["timesteps_this_iter"]

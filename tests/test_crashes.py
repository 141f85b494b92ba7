"""A driver that dies at any moment, and a disk that fills up."""

import json
import random
import subprocess
import time

import pytest

import rlcore

TRAIN = "train IMPALA --env CartPole-v1 --framework numpy --seed 0"
# Large weights and tiny iterations, so that much of the time goes into saving.
OFTEN = (
    "--set checkpoint_freq=1 --set timesteps_per_iteration=1 --set model.fcnet_hiddens=[512,512] "
    "--set rollout_fragment_length=2 --set train_batch_size=64"
)


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.faults)])
def test_resume_continues_from_a_whole_checkpoint_after_every_kill(cli, kills):
    run, moments = cli.folder / "r", random.Random(0)
    line, saved, during_save = f"{TRAIN} {OFTEN} --out r --json", 0, 0

    def unfinished():
        return any(not (each / "checkpoint.json").exists() for each in run.glob("checkpoints/*"))

    for kill in range(kills):
        process = cli.start(line)
        assert json.loads(process.stdout.readline())["training_iteration"] == saved + 1
        time.sleep(moments.uniform(0.05, 0.4))
        if kill % 2 == 0:
            cli.wait_for(unfinished, process)
        process.kill()
        process.wait()
        during_save += unfinished()
        with rlcore.restore(run) as trainer:
            assert trainer.iteration >= saved
            line, saved = "resume r --json", trainer.iteration
    cli(f"resume r --stop training_iteration={saved + 1}")
    rows = [json.loads(row) for row in (run / "result.jsonl").read_text().splitlines()]
    assert [row["training_iteration"] for row in rows] == list(range(1, saved + 2))
    assert during_save or kills < 20
    assert not unfinished()


@pytest.mark.faults
def test_a_kill_at_any_moment_leaves_replay_at_most_one_save_behind(cli, caplog):
    line = (
        "train DQN --env CartPole-v1 --framework numpy --seed 0 --set checkpoint_freq=1 --out r "
        "--set timesteps_per_iteration=100 --set learning_starts=100 --set buffer_size=1000 "
        "--set training_intensity=1 --set prioritized_replay=true --resume --json"
    )
    moments = random.Random(0)
    for _ in range(10):
        process = cli.start(line)
        size = [json.loads(process.stdout.readline()) for _ in range(3)][1]["info"]["replay_size"]
        time.sleep(moments.uniform(0, 0.3))
        process.kill()
        process.wait()
        with rlcore.restore(cli.folder / "r") as trainer:
            result = trainer.train()
        assert result["info"]["replay_size"] >= min(size + result["timesteps_this_iter"], 1000)
    assert "replay" not in caplog.text.lower()


@pytest.mark.faults
def test_a_full_disk_is_reported_and_leaves_the_previous_checkpoint(cli):
    (disk := cli.folder / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        message = cli(f"{TRAIN} {OFTEN} --out disk/r", status=1).stderr
        assert "No space left" in message
        assert "Earlier checkpoints are untouched" in message
        assert "Traceback" not in message
        with rlcore.restore(disk / "r") as trainer:
            assert trainer.iteration == 1
    finally:
        subprocess.run(["umount", disk], check=True)

"""`--seeds`, as typed."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import rlcore

pytest.importorskip("rlcore_impala")

TRAIN = "train IMPALA --framework numpy --out runs --set timesteps_per_iteration=1000"
POLE = f"{TRAIN} --env CartPole-v1"
FRAGILE = """
import os
import rlcore

class Fragile(rlcore.Callbacks):
    def on_train_result(self, trainer):
        if trainer.iteration == 2 and not os.path.exists("mended"):
            [lambda: 1 / 0, lambda: os._exit(7), int][trainer.config["seed"]]()
"""


def iterations(folder):
    files = sorted(folder.glob("runs/seed-*/result.jsonl"))
    return [
        [json.loads(x)["training_iteration"] for x in f.read_text().splitlines()] for f in files
    ]


def test_each_seed_is_the_run_of_that_seed_and_the_commands_take_the_folder_whole(cli, tmp_path):
    done = cli(f"{POLE} --seeds 3 --seed 4 --stop training_iteration=2 --json")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(x["seed"] for x in rows) == [4, 4, 5, 5, 6, 6]
    config = {"env": "CartPole-v1", "framework": "numpy", "timesteps_per_iteration": 1000}
    rlcore.run("IMPALA", config | {"seed": 5}, {"training_iteration": 2}, out=tmp_path / "alone")
    runs = tmp_path / "alone", tmp_path / "runs" / "seed-5"
    np.testing.assert_equal(*(rlcore.load_policy(x).get_weights() for x in runs))

    cli("resume runs --seeds 4 --stop training_iteration=3")
    assert iterations(tmp_path) == [[1, 2, 3]] * 4
    assert "Interquartile mean" in cli("evaluate runs --episodes 2").stdout
    assert json.loads(cli("compare runs --json").stdout)["seeds"] == 4
    cli("plot runs --out curves.svg")
    assert "(4 runs)" in (tmp_path / "curves.svg").read_text()
    with pytest.raises(rlcore.CheckpointError, match="runs/seed-4"):
        rlcore.load_policy(tmp_path / "runs")
    assert "earlier run" in cli(f"{POLE} --seeds 2 --stop training_iteration=1", status=2).stderr


def test_seeds_that_raise_or_die_end_no_other_and_can_be_resumed(cli, tmp_path):
    (tmp_path / "mine.py").write_text(FRAGILE)
    done = cli(
        f"{POLE} --seeds 3 --set callbacks=mine:Fragile --stop training_iteration=3", status=1
    )
    assert "seed 0: ZeroDivisionError" in done.stderr
    assert "seed 1: Its process died (7)" in done.stderr
    assert iterations(tmp_path)[2] == [1, 2, 3]
    (tmp_path / "mended").touch()
    assert "--trust" in cli("resume runs", status=2).stderr
    cli("resume runs --trust")
    assert iterations(tmp_path) == [[1, 2, 3]] * 3


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_ended_command_leaves_no_process_and_waiting_seeds_resume_too(
    cli, tmp_path, how, status
):
    one_core = {"env": os.environ | {"OMP_NUM_THREADS": "1"}}
    process = cli.start(f"{POLE} --seeds 2 --set lr=0.007 --stop time_total_s=500", **one_core)
    cli.wait_for((tmp_path / "runs" / "seed-0" / "progress.csv").exists, process)
    process.send_signal(how)
    assert process.wait(60) == status
    assert cli.survivors() == []
    assert rlcore.load_policy(tmp_path / "runs" / "seed-0").timestep > 0
    cli("resume runs --stop training_iteration=2")
    config = rlcore.load_policy(tmp_path / "runs" / "seed-1").config
    assert (config["seed"], config["lr"], iterations(tmp_path)[1]) == (1, 0.007, [1, 2])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set lrr=1 --stop training_iteration=1", "Did you mean 'lr'"),
        ("--set env_config.mass=1 --stop training_iteration=1", "2 of 2 seeds failed"),
        ("--set lr.grid_search=[1,2]", "takes no --seeds"),
    ],
)
def test_a_mistake_is_named_once_and_leaves_no_folder(cli, tmp_path, flags, message):
    assert cli(f"{POLE} --seeds 2", *flags.split(" "), status=2).stderr.count(message) == 1
    assert not (tmp_path / "runs").exists()


AS_ON_WINDOWS = """
import multiprocessing.process
from rlcore._cli import main
from rlcore_experiments.seeds import pool as seeds

def wait(*arguments, usual=seeds.wait, seen=[]):
    ready = usual(*arguments)
    if not seen and any(pool.signal for pool in pools):
        raise seen.append(1) or InterruptedError()
    return ready

pools, enter = [], seeds.Pool.__iter__
seeds.Pool.__iter__ = lambda pool: pools.append(pool) or enter(pool)
seeds._HAS_SIGNALS, seeds.wait = False, wait
multiprocessing.process.BaseProcess.terminate = multiprocessing.process.BaseProcess.kill
main.main()
"""


def test_ctrl_c_saves_where_a_signal_to_a_seed_would_kill_it(cli, tmp_path):
    words = f"{POLE} --seeds 1 --stop time_total_s=500".split()
    process = subprocess.Popen([sys.executable, "-c", AS_ON_WINDOWS, *words], cwd=tmp_path)
    cli.started.append(process)
    cli.wait_for((tmp_path / "runs" / "seed-0" / "progress.csv").exists, process)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    saved = rlcore.load_policy(tmp_path / "runs" / "seed-0").timestep
    last = (tmp_path / "runs" / "seed-0" / "result.jsonl").read_text().splitlines()[-1]
    assert saved >= json.loads(last)["timesteps_total"] > 0

import json
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

TRAIN = "train IMPALA --env CartPole-v1 --framework numpy --seed 0"
WORLDS = """
import os
from rlcore.testing import MatchEnv

class Chatty(MatchEnv):
    def reset(self, **options):
        print("not JSON")
        return super().reset(**options)

class Broken(MatchEnv):
    def step(self, action):
        raise KeyError("no such lever")

class Late(MatchEnv):
    calls = 0
    def step(self, action):
        self.calls += 1
        if self.calls == 100 and not os.path.exists("mended"):
            raise KeyError("no such lever")
        return super().step(action)

class Endless(MatchEnv):
    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}
"""


def lines(completed):
    return [json.loads(line) for line in completed.stdout.splitlines()]


def commands(said, heading):
    return [shlex.split(row)[1:] for row in said.partition(f"{heading}\n")[2].splitlines()]


def test_the_commands_that_a_run_suggests_work(cli):
    pytest.importorskip("rlcore_experiments")
    (cli.folder / "worlds.py").write_text(WORLDS)
    line = "train impala --env worlds:Chatty --framework numpy --stop training_iteration=1"
    said = cli(line, "--out", "my run").stdout
    assert "steps/s" in said
    assert "saved in my run" in said
    suggested = commands(said, "Next:")
    assert [words[0] for words in suggested] == ["evaluate", "resume", "plot"]
    for words in suggested:
        cli("", *words)
    assert "--trust" in cli("evaluate", "my run", status=2).stderr
    (result,) = lines(cli("evaluate --env worlds:Chatty --episodes 3 --json", "my run"))
    assert result["episodes"] == 3


def test_json_output_is_strict_and_later_settings_win(cli):
    (cli.folder / "a.toml").write_text(
        'run = "IMPALA"\nenv = "Pendulum-v1"\n[stop]\ntraining_iteration = 2\n'
        "[config]\nlr_schedule = [[0, 0.1]]\ngamma = 0.5\n"
    )
    results = lines(
        cli(
            "train --config a.toml --preset continuous --framework numpy --set lr=5e-4 --json",
            "--out=r",
        )
    )
    assert [result["training_iteration"] for result in results] == [1, 2]
    assert results[0]["episode_reward_mean"] is None
    assert results[0]["info"]["learner"]["default_policy"]["cur_lr"] == 5e-4
    config = json.loads((cli.folder / "r/settings.json").read_text())["config"]
    assert (config["gamma"], config["num_sgd_iter"]) == (0.5, 8)
    assert lines(cli("train --config r/settings.json --json"))[1]["info"] == results[1]["info"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train IMPALLA --env CartPole-v1", ["'IMPALLA'", "Did you mean 'IMPALA'"]),
        ("train IMPALA --env CartPol-v1", ["'CartPol-v1'", "CartPole-v1"]),
        ("train IMPALA --env CartPole-v1 --framework troch", ["'troch'", "numpy"]),
        ("train IMPALA", ["--env"]),
        (f"{TRAIN} --set gama=0.9 --out r", ["'gama'", "'gamma'"]),
        (f"{TRAIN} --set lr", ["KEY=VALUE"]),
        (f"{TRAIN} --config absent.yaml", ["absent.yaml", "No such file"]),
        (f"{TRAIN} --preset huge", ["'huge'", "atari"]),
        (f"{TRAIN} --set num_gpus=1", ["GPU", "Set num_gpus to 0"]),
        (f"{TRAIN} --stop episode_reward=1", ["episode_reward_m"]),
        (f"{TRAIN} --address 127.0.0.1:1", ["No Ray cluster answers"]),
        ("evaluate absent", ["absent does not exist"]),
        ("resume .", ["no checkpoint"]),
        ("config", ["rlcore config ALGO", "IMPALA"]),
        (f"{TRAIN} --lr 0.1", ["--lr", "--set lr="]),
        ("train IMPALA CartPole-v1", ["--env CartPole-v1"]),
        ("train IMPALA --env ./envs/a.py:A", ["'envs.maze:Maze'"]),
        ("trian", ["'train'"]),
    ],
)
def test_a_mistake_gives_status_2_and_the_fix_and_leaves_nothing(cli, line, words):
    message = cli(line, status=2).stderr
    assert all(word in message for word in words), message
    assert "Traceback" not in message
    assert not list(cli.folder.iterdir())


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.ray)])
def test_an_environments_exception_shows_the_users_traceback(cli, workers):
    (cli.folder / "worlds.py").write_text(WORLDS)
    line = f"train IMPALA --env worlds:Broken --framework numpy --set num_workers={workers}"
    message = cli(line, "--set", "max_worker_restarts=0", status=1).stderr
    assert 'worlds.py", line 12, in step' in message
    assert "no such lever" in message
    assert not cli.survivors()


@pytest.mark.parametrize(
    ("source", "last"),
    [
        (WORLDS, "no such lever"),
        ("import absent_module", "ModuleNotFoundError"),
        ("class Broken(:", "SyntaxError"),
    ],
    ids=["step", "import", "syntax"],
)
def test_a_traceback_starts_at_the_users_code_and_no_command_is_suggested(cli, source, last):
    (cli.folder / "worlds.py").write_text(source)
    done = cli("train IMPALA --env worlds:Broken --framework numpy", status=1)
    (frame,) = re.findall(r'File "(.*)"', done.stderr)
    assert frame.endswith("worlds.py")
    assert last in done.stderr
    assert "rlcore " not in done.stdout


def test_a_traceback_without_any_of_the_users_code_is_whole(capsys):
    from rlcore._cli.reports import print_traceback

    with pytest.raises(json.JSONDecodeError) as caught:
        json.loads("{")
    print_traceback(caught.value.with_traceback(caught.tb.tb_next))
    assert "in loads" in capsys.readouterr().err


def test_a_run_that_fails_later_says_how_to_go_on(cli):
    (cli.folder / "worlds.py").write_text(WORLDS)
    line = "train IMPALA --env worlds:Late --framework numpy --stop training_iteration=3"
    (resume,) = commands(cli(line, status=1).stdout, "Once the cause is fixed:")
    (cli.folder / "mended").touch()
    assert "Reached training_iteration 3" in cli("", *resume).stdout


@pytest.mark.parametrize(("env", "notes"), [("Endless", 1), ("MatchEnv", 0)])
def test_episodes_that_never_end_are_pointed_out_once(cli, env, notes):
    (cli.folder / "worlds.py").write_text(WORLDS)
    line = f"train IMPALA --env worlds:{env} --framework numpy --set num_envs_per_worker=1"
    done = cli(line, "--stop", "timesteps_total=12000")
    assert done.stderr.count("No episode has ended") == notes


def test_a_warning_of_the_cores_is_one_plain_line(cli):
    done = cli("train IMPALA --env CartPole --framework numpy --stop training_iteration=1")
    assert done.stderr == "Warning: Using CartPole-v1 for the environment CartPole.\n"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_the_run_and_a_scheduler_can_retry_it(cli, number, status):
    log = cli.folder / "r/result.jsonl"
    process = cli.start(f"{TRAIN} --out r --resume")
    cli.wait_for(log.exists, process)
    process.send_signal(number)
    assert process.wait(60) == status
    done = len(log.read_text().splitlines())
    results = lines(cli(f"{TRAIN} --out r --resume --json --stop training_iteration={done + 1}"))
    assert [result["training_iteration"] for result in results] == [done + 1]


def test_a_terminal_shows_progress_the_curve_and_the_timers(cli):
    pty = pytest.importorskip("pty")
    master, slave = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    process = cli.start(f"{TRAIN} --stop training_iteration=5", stdout=slave, env=env)
    os.close(slave)
    shown = b""
    with open(master, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input/output"):
        while True:
            shown += screen.read(4096)
    assert process.wait(60) == 0
    for part in ("5 / 5", "█", "steps/s", "learn "):
        assert part in shown.decode()


def test_config_lists_every_setting_with_a_meaning(cli):
    from rlcore_impala import DEFAULT_CONFIG

    listed = {row.split(" = ")[0]: row for row in cli("config impala").stdout.splitlines()}
    assert {key.partition(".")[0] for key in listed} >= DEFAULT_CONFIG.keys()
    assert "Discount" in listed["gamma"]


def test_importing_listing_and_loading_an_mlp_import_neither_ray_nor_a_framework(cli):
    cli(f"{TRAIN} --stop training_iteration=1 --set model.use_lstm=true --out r")
    script = """
import sys, rlcore
from rlcore._cli.listings import plugins
plugins()
policy = rlcore.load_policy("r")
policy.compute_single_action([0, 0, 0, 0], policy.get_initial_state())
assert not {"ray", "torch", "tensorflow", "keras", "jax", "autograd"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=cli.folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "rlcore-impala 0.1" in done.stdout

"""The real clients: on a local store, offline, and facing a closed port."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import pytest

import rlcore
from rlcore.testing import REFERENCE, MatchEnv

rlcore.register_algorithm(REFERENCE)
CONFIG = {"env": MatchEnv, "seed": 0, "framework": "numpy", "timesteps_per_iteration": 200}


def train(out, iterations, **config):
    return rlcore.run(
        REFERENCE, CONFIG | config, {"training_iteration": iterations}, out=out, resume=True
    )


def test_a_missing_client_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(rlcore.ConfigError, match=r"plugins/tools-experiments\[mlflow\]"):
        rlcore.build(REFERENCE, CONFIG | {"trackers": "mlflow"})


PROGRAM = """
import json, sys, rlcore
from rlcore._training import tracking
from rlcore.testing import REFERENCE, MatchEnv
trackers, tracking._CLOSE_S, stops = json.loads(sys.argv[1])
config = {"env": MatchEnv, "seed": 0, "framework": "numpy", "trackers": trackers}
def odd(result):
    result |= {"a (b)/../c": 1, "x<0": 2, "x>0": 3, "x_0": 4, "y" * 300: 5, "y" * 301: 6}
for stop in stops:
    config |= {"lr": stop / 1000, "callbacks": {"on_train_result": odd}}
    rlcore.run(REFERENCE, config, {"training_iteration": stop}, out="run", resume=True)
"""


def with_client(folder, name, options, patience=300, stops=(2, 3), then="", **variables):
    if not find_spec(name):
        pytest.skip(f"needs {name}")
    command = [sys.executable, "-c", PROGRAM + then, json.dumps([{name: options}, patience, stops])]
    # MLflow is silent of itself where it sees a test or CI, so it gets few variables.
    env = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env |= {"HOME": str(folder), "HTTPS_PROXY": address} | variables
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, timeout=400
        )
        proxy.setblocking(False)
        with suppress(BlockingIOError):
            pytest.fail(f"{name} tried to {proxy.accept()[0].recv(80)}")
    assert done.returncode == 0, done.stderr
    lines = (folder / "run" / "result.jsonl").read_text().splitlines()
    assert len(lines) == stops[-1]
    return done, [json.loads(line) for line in lines]


def test_mlflow_holds_one_run_with_settings_results_and_the_best_policy(tmp_path):
    then = """
import mlflow
client = mlflow.MlflowClient("sqlite:///store.db")
(run,) = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
history = client.get_metric_history(run.info.run_id, "episode_reward_mean")
best = rlcore.load_policy(client.download_artifacts(run.info.run_id, "best"), algorithm=REFERENCE)
facts = run.info.status, run.info.run_name, run.data.params["lr"], run.data.tags["resumed.lr"]
print(json.dumps([facts, [(x.step, x.value) for x in history], best.timestep]))
odd = {k[:6]: x for k, x in run.data.metrics.items() if k[0] == "x"}
assert odd == {"x_lt_0": 2, "x_gt_0": 3, "x_0": 4}, odd
assert sorted(x for k, x in run.data.metrics.items() if k[0] == "y") == [5, 6]

client.delete_experiment(run.info.experiment_id)
try:
    rlcore.run(REFERENCE, config, {"training_iteration": 4}, out="run", resume=True)
except rlcore.ConfigError as error:
    print(error, file=sys.stderr)
"""
    options = {"tracking_uri": "sqlite:///store.db", "experiment": "mine"}
    done, results = with_client(tmp_path, "mlflow", options, then=then)
    facts, history, best = json.loads(done.stdout.splitlines()[-1])
    assert "The tracker" not in done.stderr
    assert "'mine' was deleted" in done.stderr
    assert facts == ["FINISHED", "run", "0.002", "0.003"]
    assert history == [[x["timesteps_total"], x["episode_reward_mean"]] for x in results]
    assert best in [x["timesteps_total"] for x in results[1:]]


def test_wandb_holds_one_id_with_settings_results_and_the_best_policy(tmp_path):
    done, results = with_client(tmp_path, "wandb", {"mode": "offline", "project": "mine"})
    assert "The tracker" not in done.stderr
    files = sorted((tmp_path / "run" / "wandb").glob("offline-run-*/run-*.wandb"))
    assert len({file.name for file in files}) == 1
    written = b"".join(file.read_bytes() for file in files)
    wanted = ["mine", "model.fcnet_hiddens", "checkpoint.json", "episode_reward_mean"]
    for text in [*wanted, *(repr(x["time_total_s"]) for x in results)]:
        assert text.encode() in written, text


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_real_client_whose_server_is_down_lets_the_program_end(name, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        variables = {"MLFLOW_TRACKING_URI": address, "WANDB_BASE_URL": address}
        done, _ = with_client(tmp_path, name, {}, 8, [2], WANDB_API_KEY="0" * 40, **variables)
    assert f"The tracker {name}" in done.stderr


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mlflow", {"tracking_uri": "htp://127.0.0.1"}, "cannot use its store"),
        ("mlflow", {"tracking_uri": "sqlite:///notes.txt/store.db"}, "cannot use its store"),
        ("mlflow", {"tracking_uri": "sqlite:///notes.txt"}, "not a database"),
        ("mlflow", {"experiment": " "}, "trackers.mlflow.experiment"),
        ("mlflow", {"tags": {"x<0": "a"}}, "no tag named 'x<0'"),
        ("wandb", {"project": "team/docking", "mode": "offline"}, "Invalid project name"),
        ("wandb", {"tags": ["x" * 65], "mode": "offline"}, "between 1 and 64"),
        ("wandb", {}, "no API key"),
    ],
)
def test_what_can_never_succeed_is_refused_before_training(
    name, options, message, tmp_path, monkeypatch
):
    if not find_spec(name):
        pytest.skip(f"needs {name}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "HOME": str(tmp_path)})
    (tmp_path / "notes.txt").write_text("Some text. " * 100)
    with pytest.raises(rlcore.ConfigError, match=message):
        train(tmp_path / "run", 1, trackers={name: options})
    assert not (tmp_path / "run").exists()
    if name == "wandb":
        sys.modules[name].teardown()


def test_a_server_that_turns_the_user_away_is_refused_before_training(tmp_path, monkeypatch):
    class Forbidding(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    if not find_spec("mlflow"):
        pytest.skip("needs mlflow")
    monkeypatch.setattr("rlcore_experiments.trackers.mlflow._ANSWER_S", 60)
    with HTTPServer(("127.0.0.1", 0), Forbidding) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        options = {"tracking_uri": f"http://127.0.0.1:{server.server_port}"}
        with pytest.raises(rlcore.ConfigError, match="403"):
            train(tmp_path, 1, trackers={"mlflow": options})

"""The hook, and the real clients: on a local store, offline, and facing a closed port."""

import json
import os
import socket
import subprocess
import sys
import threading
from importlib.util import find_spec

import pytest

import rlcore
from rlcore._plugins import host
from rlcore._training import tracking
from rlcore.api import Section, Tracker
from rlcore.testing import REFERENCE, MatchEnv

rlcore.register_algorithm(REFERENCE)
CONFIG = {"env": MatchEnv, "seed": 0, "framework": "numpy", "timesteps_per_iteration": 200}


def train(out, iterations, **config):
    return rlcore.run(
        REFERENCE, CONFIG | config, {"training_iteration": iterations}, out=out, resume=True
    )


@pytest.fixture
def notes(monkeypatch):
    class Notes(Tracker):
        class Options(Section):
            address: str = ""

        calls = []

        def log(self, results):
            self.calls += [(self.context.key, x["training_iteration"]) for x in results]

        def keep(self, checkpoint):
            self.calls.append(checkpoint.name)

        def close(self, failed):
            self.calls.append(failed)

    monkeypatch.setattr(host, "_registered", dict(host._registered))
    host.register("tracker", "notes", Notes)
    return Notes


@pytest.mark.parametrize("asked", ["notes", ["notes"], {"notes": None}, [{"Notes": {}}, "csv"]])
def test_one_run_across_resumes_ends_with_its_best_checkpoint(notes, asked, tmp_path):
    def rank(result):
        result["episode_reward_mean"] = float(result["training_iteration"] == 2)

    more = {"callbacks": {"on_train_result": rank}, "checkpoint_freq": 1}
    train(tmp_path, 2, trackers=asked, **more)
    train(tmp_path, 3, **more)
    key = notes.calls[0][0]
    assert notes.calls == [(key, 1), (key, 2), "000002", False, (key, 3), "000002", False]
    train(tmp_path, 4, trackers=[], **more)
    train(tmp_path / "other", 1)
    assert len(notes.calls) == 7


def test_one_that_hangs_holds_up_neither_training_nor_the_end(notes, monkeypatch, caplog):
    released = threading.Event()
    monkeypatch.setattr(notes, "log", lambda *_: released.wait())
    monkeypatch.setattr(tracking, "_CLOSE_S", 0.1)
    assert (
        len(rlcore.run(REFERENCE, CONFIG | {"trackers": "notes"}, {"training_iteration": 3})) == 3
    )
    released.set()
    assert "notes has not finished" in caplog.text


def test_one_that_is_down_is_named_once_and_gets_everything_later(notes, monkeypatch, caplog):
    tries, log = threading.Semaphore(0), notes.log

    def down(*_):
        tries.release()
        raise ConnectionError("no route")

    monkeypatch.setattr(notes, "log", down)
    monkeypatch.setattr(tracking, "_RETRY_S", 0.01)
    with rlcore.build(REFERENCE, CONFIG | {"trackers": "notes"}) as trainer:
        for _ in range(3):
            trainer.train()
            assert tries.acquire(timeout=60)
        monkeypatch.setattr(notes, "log", log)
    assert [iteration for _, iteration in notes.calls[:-1]] == [1, 2, 3]
    assert caplog.text.count("no route") == 1


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("note", "Unknown tracker 'note'.*Did you mean 'notes'"),
        ({"notes": {"adress": ""}}, "trackers.notes.adress.*It takes address"),
        (7, "trackers"),
    ],
)
def test_a_mistake_is_refused_before_the_run(notes, asked, message, tmp_path):
    with pytest.raises(rlcore.ConfigError, match=message):
        train(tmp_path, 1, trackers=asked)


def test_a_missing_client_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(rlcore.ConfigError, match=r"core\[mlflow\]"):
        rlcore.build(REFERENCE, CONFIG | {"trackers": "mlflow"})


def test_a_server_that_only_the_checkpoint_names_needs_trust(notes, tmp_path, monkeypatch):
    train(tmp_path, 1, trackers={"notes": {"address": "https://example.invalid"}})
    monkeypatch.setattr("rlcore._format.trust._named_here", set())
    with pytest.raises(rlcore.ConfigError, match="sends results to.*--trust"):
        train(tmp_path, 2)
    assert rlcore.load_policy(tmp_path).timestep > 0
    rlcore.restore(tmp_path, trust=True).stop()


PROGRAM = """
import json, sys, rlcore
from rlcore._training import tracking
from rlcore.testing import REFERENCE, MatchEnv
trackers, tracking._CLOSE_S, stops = json.loads(sys.argv[1])
config = {"env": MatchEnv, "seed": 0, "framework": "numpy", "trackers": trackers}
def odd(result):
    result["a (b)/../c"] = 1
for stop in stops:
    config |= {"lr": stop / 1000, "callbacks": {"on_train_result": odd}}
    rlcore.run(REFERENCE, config, {"training_iteration": stop}, out="run", resume=True)
"""


def with_client(folder, name, options, patience=300, stops=(2, 3), then="", **variables):
    if not find_spec(name):
        pytest.skip(f"needs {name}")
    command = [sys.executable, "-c", PROGRAM + then, json.dumps([{name: options}, patience, stops])]
    env = os.environ | {"HOME": str(folder)} | variables
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=400)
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
"""
    options = {"tracking_uri": "sqlite:///store.db", "experiment": "mine"}
    done, results = with_client(tmp_path, "mlflow", options, then=then)
    facts, history, best = json.loads(done.stdout.splitlines()[-1])
    assert "The tracker" not in done.stderr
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

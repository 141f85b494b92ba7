"""The hook, and the real clients: on a local store, offline, and facing a closed port."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import pytest

import rlcore
from rlcore._plugins import host
from rlcore._training import tracking, tracking_key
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


def key_after(notes, out, iterations):
    train(out, iterations, trackers="notes")
    return notes.calls[-3][0]


@pytest.mark.parametrize("original_stays", [True, False])
def test_a_copied_folder_has_a_run_of_its_own_and_a_moved_one_goes_on(
    notes, original_stays, tmp_path
):
    first, copy, moved = (tmp_path / name for name in ("first", "copy", "moved"))
    key = key_after(notes, first, 1)
    shutil.copytree(first, copy)
    if not original_stays:
        first = first.rename(moved)
    copys = key_after(notes, copy, 2)
    assert copys != key
    assert key_after(notes, first, 2) == key
    assert key_after(notes, copy.rename(tmp_path / "renamed"), 3) == copys


@pytest.mark.parametrize("is_moved", [True, False])
def test_on_another_disk_a_folder_was_moved_if_none_is_left_behind(
    notes, is_moved, tmp_path, monkeypatch
):
    key = key_after(notes, tmp_path / "here", 1)
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    if is_moved:
        shutil.rmtree(tmp_path / "here")
    monkeypatch.setattr(tracking_key.platform, "node", lambda: "another machine")
    assert (key_after(notes, tmp_path / "there", 2) == key) == is_moved


@pytest.mark.parametrize("name", ["first", "copy"])
def test_a_restored_trainer_writes_into_the_run_of_its_folder(notes, name, tmp_path):
    key = key_after(notes, tmp_path / "first", 1)
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    with rlcore.restore(tmp_path / name) as trainer:
        trainer.train()
    assert (notes.calls[-2][0] == key) == (name == "first")


def test_a_checkpoint_that_was_copied_out_has_a_run_of_its_own(notes, tmp_path):
    key = key_after(notes, tmp_path / "run", 1)
    shutil.copytree(tmp_path / "run/checkpoints/000001", tmp_path / "copy")
    assert key_after(notes, tmp_path / "copy", 2) != key


def test_a_folder_with_no_record_goes_on_in_its_checkpoints_run(notes, tmp_path):
    key = key_after(notes, tmp_path, 1)
    (tmp_path / "tracking.json").unlink()
    assert key_after(notes, tmp_path, 2) == key


def test_one_that_can_never_succeed_is_not_tried_again(notes, monkeypatch, caplog):
    def refuse(*_):
        notes.calls.append("tried")
        raise rlcore.ConfigError("The project is gone.")

    monkeypatch.setattr(notes, "log", refuse)
    monkeypatch.setattr(tracking, "_RETRY_S", 0)
    rlcore.run(REFERENCE, CONFIG | {"trackers": "notes"}, {"training_iteration": 3})
    assert notes.calls == ["tried"]
    assert "given up: The project is gone." in caplog.text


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
    monkeypatch.setattr("rlcore._builtin.trackers.mlflow._ANSWER_S", 60)
    with HTTPServer(("127.0.0.1", 0), Forbidding) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        options = {"tracking_uri": f"http://127.0.0.1:{server.server_port}"}
        with pytest.raises(rlcore.ConfigError, match="403"):
            train(tmp_path, 1, trackers={"mlflow": options})

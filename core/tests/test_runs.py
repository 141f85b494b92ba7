import csv
import json
import shutil
import signal
import struct
import subprocess
import sys
from importlib import metadata

import pytest

import rlcore
from rlcore._training.run_folder import RunFolder
from rlcore.testing import REFERENCE, MatchEnv

rlcore.register_algorithm(REFERENCE)
CONFIG = {"env": MatchEnv, "seed": 0, "framework": "numpy"}


def train(out, iterations, resume=False, **config):
    stop = {"training_iteration": iterations}
    return rlcore.run(REFERENCE, CONFIG | config, stop, out=out, resume=resume)


def logged(out):
    lines = [json.loads(line) for line in (out / "result.jsonl").read_text().splitlines()]
    with (out / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["timesteps_total"]) for row in rows] == [r["timesteps_total"] for r in lines]
    return rows


def kept(out):
    return sorted(folder.name for folder in (out / "checkpoints").iterdir())


def test_the_logs_gain_columns_that_appear_later(tmp_path):
    train(tmp_path, 3, evaluation_interval=2)
    assert [bool(row["evaluation/episodes"]) for row in logged(tmp_path)] == [False, True, False]
    assert (
        json.loads((tmp_path / "settings.json").read_text())["config"]["evaluation_interval"] == 2
    )


def test_tensorboard_events_follow_its_schema(tmp_path):
    event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")
    from tensorboardX.record_writer import masked_crc32c

    results = train(tmp_path, 2)
    data, events = next(tmp_path.glob("events.out.tfevents.*")).read_bytes(), []
    while data:
        length, length_crc = struct.unpack("<QI", data[:12])
        body, (crc,) = data[12 : 12 + length], struct.unpack_from("<I", data, 12 + length)
        assert (length_crc, crc) == (masked_crc32c(data[:8]), masked_crc32c(body))
        events.append(event_pb2.Event.FromString(body))
        data = data[16 + length :]
    assert events[0].file_version == "brain.Event:2"
    assert events[-1].step == results[-1]["timesteps_total"]
    values = {value.tag: value.simple_value for value in events[-1].summary.value}
    assert values["episode_reward_mean"] == pytest.approx(results[-1]["episode_reward_mean"])


def test_an_earlier_run_is_never_overwritten_and_one_writer_is_allowed(tmp_path):
    train(tmp_path, 1)
    with pytest.raises(rlcore.ConfigError, match="earlier run"):
        train(tmp_path, 1)
    with RunFolder(tmp_path), pytest.raises(rlcore.ConfigError, match="Another run"):
        train(tmp_path, 2, resume=True)
    assert len(logged(tmp_path)) == 1


def test_a_copied_run_resumes_and_drops_rows_newer_than_its_checkpoint(tmp_path):
    train(tmp_path / "a", 5, resume=True, checkpoint_freq=3)
    copy = shutil.move(tmp_path / "a", tmp_path / "b")
    shutil.rmtree(copy / "checkpoints" / "000005")
    with (copy / "result.jsonl").open("a") as file:
        file.write('{"training_iteration": 6, "time')
    assert [r["training_iteration"] for r in train(copy, 4, resume=True)] == [4]
    assert [row["training_iteration"] for row in logged(copy)] == ["1", "2", "3", "4"]
    assert train(copy, 4, resume=True) == []


def test_pruning_keeps_the_last_few_the_best_and_explicit_saves(tmp_path):
    def on_train_result(trainer, result):
        result["episode_reward_mean"] = float(trainer.iteration == 2)
        if trainer.iteration == 1:
            trainer.save(tmp_path / "checkpoints" / "mine")

    callbacks = {"on_train_result": on_train_result}
    train(tmp_path, 7, checkpoint_interval_s=1e-9, keep_checkpoints_num=2, callbacks=callbacks)
    assert kept(tmp_path) == ["000002", "000006", "000007", "mine"]


@pytest.mark.parametrize(
    ("trouble", "raised"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
        (lambda: signal.raise_signal(signal.SIGTERM), SystemExit),
        (lambda: 1 / 0, ZeroDivisionError),
    ],
)
def test_a_run_saves_however_it_ends(tmp_path, trouble, raised):
    handler = signal.getsignal(signal.SIGTERM)
    callbacks = {"on_train_result": lambda trainer: trainer.iteration == 2 and trouble()}
    with pytest.raises(raised):
        train(tmp_path, 9, callbacks=callbacks)
    assert kept(tmp_path)[-1] == "000002"
    assert signal.getsignal(signal.SIGTERM) is handler


def test_a_run_goes_on_from_an_older_checkpoint_whatever_the_clock_says(tmp_path, monkeypatch):
    train(tmp_path, 3, checkpoint_freq=1)
    monkeypatch.setattr("time.time", lambda: 5.0)
    assert len(train(tmp_path / "checkpoints" / "000001", 2, resume=True)) == 1
    assert len(logged(tmp_path)) == 2
    with rlcore.restore(tmp_path) as trainer:
        assert trainer.iteration == 2


def test_a_checkpoint_on_its_own_resumes_in_place_and_spares_its_neighbours(tmp_path):
    (tmp_path / "settings.json").write_text("mine")
    with rlcore.build(REFERENCE, CONFIG) as trainer:
        trainer.save(tmp_path / "saved")
    assert [len(train(tmp_path / "saved", n, resume=True)) for n in (2, 3)] == [2, 1]
    assert rlcore.load_policy(tmp_path / "saved" / "checkpoint.json").timestep == 0
    (tmp_path / "saved").rename(tmp_path.with_name(f"{tmp_path.name}-moved"))
    with pytest.raises(rlcore.ConfigError, match="settings.json"):
        train(tmp_path, 1)
    assert (tmp_path / "settings.json").read_text() == "mine"


def test_no_checkpoint_is_written_over_and_an_old_state_does_not_turn_the_run_back(tmp_path):
    train(tmp_path, 2, checkpoint_freq=1, keep_checkpoints_num=9)
    train(tmp_path / "checkpoints" / "000001", 2, resume=True, lr=0.1)
    assert kept(tmp_path) == ["000000", "000001", "000001-2", "000002", "000002-2"]
    with rlcore.restore(tmp_path / "checkpoints" / "000001") as trainer:
        trainer.save(tmp_path / "best")
    assert rlcore.load_policy(tmp_path).config["lr"] == 0.1


def test_a_run_that_failed_before_its_first_update_does_not_block_its_folder(tmp_path):
    class Broken(MatchEnv):
        def observe(self):
            return [0]

    with pytest.raises(rlcore.EnvError):
        train(tmp_path, 1, env=Broken)
    assert len(train(tmp_path, 1)) == 1
    assert len(kept(tmp_path)) == 2


def test_a_resume_reads_little_of_a_long_history(tmp_path, monkeypatch):
    train(tmp_path, 2)
    for name, header in (("result.jsonl", 0), ("progress.csv", 1)):
        lines = (tmp_path / name).read_text().splitlines(keepends=True)
        (tmp_path / name).write_text("".join(lines[:header] + lines[-2:-1] * 5000 + lines[-2:]))
    loads, parsed = json.loads, []
    monkeypatch.setattr(json, "loads", lambda *given: parsed.append(1) or loads(*given))
    train(tmp_path, 3, resume=True)
    assert len(parsed) < 300
    assert len(logged(tmp_path)) == 5003


@pytest.mark.parametrize("spoil", [lambda x: x.replace(",", ";"), lambda x: x[:-9], lambda x: ""])
def test_a_table_that_was_changed_is_made_again_on_a_resume(tmp_path, spoil):
    train(tmp_path, 2)
    (tmp_path / "progress.csv").write_text(spoil((tmp_path / "progress.csv").read_text()))
    train(tmp_path, 3, resume=True)
    assert len(logged(tmp_path)) == 3


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_each_start_is_recorded_without_the_environments_variables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_TOKEN", "hush-hush")
    (tmp_path / "maze.py").write_text("")
    git = "git -c user.name=A -c user.email=a@example.invalid"
    subprocess.run(f"git init -q && git add . && {git} commit -qm A && git tag v1", shell=True)
    train(tmp_path / "run", 1)
    (tmp_path / "maze.py").write_text("changed")
    train(tmp_path / "run", 2, resume=True)
    first, second = map(json.loads, (tmp_path / "run" / "starts.jsonl").read_text().splitlines())
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert [first["git"], second["git"]] == [{"commit": commit, "dirty": x} for x in (False, True)]
    assert (first["command"], first["packages"]["numpy"]) == (sys.argv, metadata.version("numpy"))
    assert first["timesteps_total"] == 0 < second["timesteps_total"]
    assert not any(b"hush-hush" in x.read_bytes() for x in tmp_path.glob("run/**/*.json*"))


def test_progress_is_shown_in_a_pipe_only_when_asked(capsys):
    rlcore.run(REFERENCE, CONFIG, {"training_iteration": 2})
    assert capsys.readouterr().out == ""
    rlcore.run(REFERENCE, CONFIG, {"training_iteration": 2}, progress=True)
    assert "iteration 2  steps" in capsys.readouterr().out.splitlines()[-1]

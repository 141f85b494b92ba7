"""The hook for trackers: whose run a folder writes into, and trackers that are slow or down."""

import shutil
import threading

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


def test_a_server_that_only_the_checkpoint_names_needs_trust(notes, tmp_path, monkeypatch):
    train(tmp_path, 1, trackers={"notes": {"address": "https://example.invalid"}})
    monkeypatch.setattr("rlcore._format.trust._named_here", set())
    with pytest.raises(rlcore.ConfigError, match="sends results to.*--trust"):
        train(tmp_path, 2)
    assert rlcore.load_policy(tmp_path).timestep > 0
    rlcore.restore(tmp_path, trust=True).stop()

"""What a run keeps of its policies, what it hands over, and when it ends."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import rlcore
from rlcore._format.checkpoint import open_checkpoint
from rlcore._training import saving, trainer as trainers
from rlcore.testing import REFERENCE, MatchEnv

rlcore.register_algorithm(REFERENCE)
CONFIG = {"env": MatchEnv, "seed": 0, "framework": "numpy", "timesteps_per_iteration": 200}


class Scripted(rlcore.Callbacks):
    """Gives each iteration its return, and notes its weights."""

    def __init__(self, *returns):
        self.returns, self.weights, self.saved = returns, {}, []

    def on_train_result(self, trainer, result):
        result["episode_reward_mean"] = self.returns[trainer.iteration - 1]
        self.weights[trainer.iteration] = trainer.get_policy().get_weights()

    def on_checkpoint(self, path):
        self.saved.append(open_checkpoint(path).data["trainer"]["iteration"])


def train(out, iterations, **config):
    stop = {"training_iteration": iterations}
    return rlcore.run(REFERENCE, CONFIG | config, stop, out=out, resume=True)


def kept(out):
    return sorted(folder.name for folder in (out / "checkpoints").iterdir())


def rows(file):
    return [json.loads(line)["episode_reward_mean"] for line in file.read_text().splitlines()]


@pytest.fixture
def clock(monkeypatch):
    """Time as saving sees it: an iteration takes a second, and a save `clock.save` seconds."""

    class Clock(rlcore.Callbacks):
        now, save = 0.0, 0.0

        def on_train_result(self):
            self.now += 1

        def on_checkpoint(self):
            self.now += self.save

    clock = Clock()
    monkeypatch.setattr(saving, "monotonic", lambda: clock.now)
    monkeypatch.setitem(CONFIG, "checkpoint_interval_s", 1e12)
    return clock


@pytest.mark.parametrize("save_s", [0, 1000])
def test_the_best_policy_outlives_a_collapse_however_slow_the_disk(
    backend, save_s, clock, tmp_path
):
    clock.save, script = save_s, Scripted(1, 2, 9, 3, 0, 0)
    train(tmp_path, 6, callbacks=[clock, script], framework=backend)
    assert kept(tmp_path) == ["000000", "000003", "000006"]
    for path, iteration in ((tmp_path / "best", 3), (tmp_path, 6)):
        np.testing.assert_equal(rlcore.load_policy(path).get_weights(), script.weights[iteration])
    with rlcore.build(REFERENCE, CONFIG | {"initial_weights": tmp_path / "best"}) as heir:
        np.testing.assert_equal(heir.get_policy().get_weights(), script.weights[3])


def test_a_run_that_never_improves_has_most_of_its_time_saved_from_the_start(clock, tmp_path):
    script = Scripted(*[0] * 12)
    train(tmp_path, 12, callbacks=[clock, script])
    assert script.saved == [0, 1, 2, 3, 4, 6, 8, 11, 12]


def test_a_run_that_always_improves_spends_a_bounded_share_on_saving(clock, tmp_path):
    clock.save, script = 0.2, Scripted(*range(40))
    train(tmp_path, 40, callbacks=[clock, script], timesteps_per_iteration=1)
    assert 3 <= len(script.saved[1:-1]) <= 1 + 0.02 * clock.now / clock.save


def test_a_few_lucky_episodes_do_not_make_a_best_checkpoint(tmp_path):
    def lucky_start(result):
        is_first = result["training_iteration"] == 1
        result |= {"episode_reward_mean": 9.0, "episodes_in_window": 2} if is_first else {}

    train(tmp_path, 2, callbacks={"on_train_result": lucky_start})
    assert open_checkpoint(tmp_path / "best").folder.name == "000002"


def test_a_folder_named_best_is_itself(tmp_path):
    train(tmp_path, 2, callbacks=Scripted(9, 0))
    with rlcore.restore(tmp_path, {"callbacks": None}) as trainer:
        trainer.save(tmp_path / "best")
    assert open_checkpoint(tmp_path / "best").data["trainer"]["iteration"] == 2
    with pytest.raises(rlcore.CheckpointError, match="does not exist"):
        rlcore.load_policy(tmp_path / "nothing" / "best")


def test_an_untrained_checkpoint_says_so(tmp_path, caplog):
    train(tmp_path, 1)
    rlcore.load_policy(tmp_path)
    assert not caplog.text
    shutil.rmtree(tmp_path / "checkpoints" / "000001")
    rlcore.load_policy(tmp_path)
    rlcore.build(REFERENCE, CONFIG | {"initial_weights": tmp_path}).stop()
    assert caplog.text.count("step 0, before the first update: its policy is untrained") == 2


def test_going_back_keeps_the_later_rows_and_checkpoints_and_can_be_undone(tmp_path, caplog):
    often = {"checkpoint_freq": 1, "keep_checkpoints_num": 2}
    train(tmp_path, 4, callbacks=Scripted(1, 9, 3, 4), **often)
    train(tmp_path / "best", 6, callbacks=Scripted(1, 9, 5, 6, 7, 8), **often)
    assert "results so far are in" in caplog.text
    assert kept(tmp_path) == ["000002", "000002-2", "000003", "000004", "000005", "000006"]
    assert rows(tmp_path / "result.branch-0.jsonl") == [1, 9, 3, 4]
    assert rows(tmp_path / "result.jsonl") == [1, 9, 5, 6, 7, 8]
    train(tmp_path / "checkpoints" / "000004", 5, callbacks=Scripted(*[0] * 5), **often)
    assert rows(tmp_path / "result.branch-1.jsonl") == [1, 9, 5, 6, 7, 8]
    assert rows(tmp_path / "result.jsonl") == [1, 9, 3, 4, 0]
    assert len((tmp_path / "progress.csv").read_text().splitlines()) == 1 + 5
    assert {"000003", "000004", "000005", "000006"} < set(kept(tmp_path))


def test_naming_the_latest_checkpoint_is_not_going_back(tmp_path):
    train(tmp_path, 1)
    train(tmp_path / "checkpoints" / "000001", 2)
    assert not list(tmp_path.glob("*branch*"))
    assert "000001-2" not in kept(tmp_path)


class Spoiler(rlcore.Callbacks):
    """Turns the policy upside down just as the return reaches its stop, so many `times`."""

    def __init__(self, times):
        self.times, self.sound = times, None

    def on_train_result(self, trainer, result):
        policy = trainer.get_policy()
        if self.sound:
            policy.set_weights(self.sound)
            result["episode_reward_mean"] = 1.0
        if result["episode_reward_mean"] >= 0.8 and self.times:
            self.times, self.sound = self.times - 1, policy.get_weights()
            policy.set_weights({k: -x if "/head/" in k else x for k, x in self.sound.items()})


def stopped_on_the_return(out, spoiler, stop=None, **config):
    config = CONFIG | {"callbacks": spoiler, "timesteps_per_iteration": 1000} | config
    results = rlcore.run(REFERENCE, config, {"episode_reward_mean": 0.8} | (stop or {}), out=out)
    with rlcore.restore(out, {"callbacks": None}) as trainer:
        earned = trainer.evaluate(50)["episode_reward_mean"]
    return sum(result["episode_reward_mean"] >= 0.8 for result in results), earned


@pytest.mark.parametrize("times", [0, 2])
def test_a_stop_on_the_return_waits_for_a_policy_that_earns_it(times, tmp_path):
    assert stopped_on_the_return(tmp_path, Spoiler(times)) == (1 + times, 1.0)
    assert open_checkpoint(tmp_path / "best").folder == open_checkpoint(tmp_path).folder


def test_a_policy_that_never_earns_it_ends_the_run_and_says_so(tmp_path, caplog):
    assert stopped_on_the_return(tmp_path, Spoiler(100))[0] == 10
    assert "After 10 such checks the run ends" in caplog.text


def test_another_stop_does_not_wait_for_the_return(tmp_path):
    assert stopped_on_the_return(tmp_path, Spoiler(100), {"episode_len_mean": 0})[0] <= 1


def test_a_runs_only_environment_is_not_made_a_second_time(tmp_path):
    class Only(MatchEnv):
        def __init__(self):
            super().__init__()
            with (tmp_path / "made").open("a") as file:
                file.write("+")

    config = CONFIG | {"env": Only, "num_envs_per_worker": 1}
    rlcore.run(REFERENCE, config, {"episode_reward_mean": 0}, out=tmp_path / "run")
    assert (tmp_path / "made").read_text() == "+"


@pytest.mark.parametrize("endless", [{"timesteps_per_iteration": 10**12}, {"min_iter_time_s": 1e9}])
def test_a_stop_on_time_ends_the_iteration(endless, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(trainers, "time", type("Ticks", (), {"perf_counter": ticks.__next__}))
    (result,) = rlcore.run(REFERENCE, CONFIG | endless, {"time_total_s": 5})
    assert 5 <= result["time_total_s"] <= 7
    assert result["info"]["num_updates"]


@pytest.mark.slow
def test_the_last_lines_offer_a_clearly_better_policy_which_every_command_takes(tmp_path):
    pytest.importorskip("rlcore_impala")

    def rlcore_(line):
        command = [sys.executable, "-m", "rlcore", *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    line = "train IMPALA --env CartPole-v1 --framework numpy --seed 1 --out r --stop "
    line += "timesteps_total=40000 --set lr_schedule=[[0,0.002],[60000,0.002],[60001,0.5]]"
    assert "r/best" not in rlcore_(line).stdout
    offered = rlcore_("resume r --stop timesteps_total=100000").stdout.splitlines()[-1]
    assert offered == "  rlcore evaluate r/best --episodes 20"
    best, last = (json.loads(rlcore_(f"evaluate {x} --json").stdout) for x in ("r/best", "r"))
    assert best["episode_reward_mean"] > 5 * last["episode_reward_mean"]
    assert "Going back" in rlcore_("resume r/best --stop timesteps_total=1").stderr

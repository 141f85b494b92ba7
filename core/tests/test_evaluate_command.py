"""What `rlcore evaluate` runs, and which settings it takes."""

import sys
from unittest import mock

import pytest

import rlcore
from rlcore._cli.evaluate import evaluate
from rlcore._format import trust
from rlcore.testing import REFERENCE

rlcore.register_algorithm(REFERENCE)
CONFIG = {"env": "CartPole-v1", "framework": "numpy", "seed": 0}
HOOKS = """
class Counting:
    def on_episode_step(self, episode):
        episode.custom_metrics["steps"] = episode.length

    def on_evaluate_end(self, result):
        result["twice"] = 2 * result["episodes"]

class Asking:
    def on_evaluate_end(self, trainer):
        trainer.iteration
"""


@pytest.fixture
def saved(tmp_path, monkeypatch):
    (tmp_path / "my_hooks.py").write_text(HOOKS)
    monkeypatch.chdir(tmp_path)

    def save(**config):
        with rlcore.build(REFERENCE, CONFIG | config) as trainer:
            trainer.save(tmp_path / "run")
        monkeypatch.setattr(trust, "_named_here", set())
        sys.modules.pop("my_hooks", None)
        return tmp_path / "run"

    return save


def played(capfd, run, **options):
    """The result, and what went to standard error."""
    with mock.patch("rlcore._cli.evaluation._print") as printed:
        evaluate(run, episodes=3, **options)
    return printed.call_args.args[0], capfd.readouterr().err


def test_the_runs_callbacks_run_once_they_are_trusted(saved, capfd):
    run = saved(callbacks="my_hooks:Counting")
    result, err = played(capfd, run)
    assert not result["custom_metrics"]
    assert "callbacks are left out" in err
    assert "--trust" in err
    assert "my_hooks" not in sys.modules
    result, _ = played(capfd, run, trust=True)
    assert result["custom_metrics"]["steps_mean"] == result["episode_len_mean"]
    assert result["twice"] == 6
    assert "twice" not in played(capfd, run, trust=True, set_=["callbacks=null"])[0]


def test_callbacks_can_be_given_where_the_run_could_not_save_its_own(saved, capfd):
    run = saved(callbacks={"on_episode_end": lambda episode: None})
    assert "callbacks are left out" in played(capfd, run)[1]
    assert played(capfd, run, set_=["callbacks=my_hooks:Counting"])[0]["twice"] == 6
    result, err = played(capfd, run, set_=["callbacks=my_hooks:Asking"])
    assert result["episodes"] == 3
    assert "no trainer" in err
    with pytest.raises(rlcore.ConfigError, match="Countin"):
        evaluate(run, set_=["callbacks=my_hooks:Countin"])


@pytest.mark.parametrize(
    "setting",
    [
        "lr=0.1",
        "num_workers=2",
        "evaluation_num_episodes=5",
        "observation_filter=NoFilter",
        "model.max_seq_len=5",
        "exploration_config={}",
    ],
)
def test_a_setting_that_would_change_nothing_is_refused(saved, setting):
    with pytest.raises(rlcore.ConfigError, match="would change nothing"):
        evaluate(saved(), set_=[setting])


def test_settings_that_bear_on_playing_act(saved, capfd):
    run = saved()
    short = ["env_config.max_episode_steps=2", "model.fcnet_activation=relu"]
    assert played(capfd, run, set_=short)[0]["episode_len_mean"] == 2
    first, second = (played(capfd, run, set_=[f"seed={x}"], explore=True)[0] for x in (1, 2))
    assert first != second


def test_more_episodes_than_memory_holds_are_refused_at_once(saved):
    for count in (10**12, 10**400):
        with pytest.raises(rlcore.ConfigError, match="Lower evaluation_duration or --episodes"):
            evaluate(saved(), episodes=count)
    with pytest.raises(rlcore.ConfigError, match="1,000,000,000,000 episodes"):
        saved(evaluation_duration=1e12, evaluation_interval=5)

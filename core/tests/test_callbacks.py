"""Callbacks, metrics from infos, and stops that look at more than a number."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rlcore
from rlcore.api import Sampled, Source
from rlcore.testing import REFERENCE

rlcore.register_algorithm(REFERENCE)


class Countdown(gymnasium.Env):
    """Episodes take 3 and 5 steps in turn, and the long ones succeed."""

    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    length = 5

    def reset(self, *, seed=None, options=None):
        self.length = self.left = 3 if seed is not None and seed % 2 else 8 - self.length
        return np.float32([self.left]), {"fresh": True}

    def step(self, action):
        self.left -= 1
        info = {"left": self.left, "costs": {"fuel": 2.0 * self.length}}
        info |= {} if self.left else {"is_success": self.length == 5}
        return np.float32([self.left]), 1.0, not self.left, False, info


def vector(mode):
    return lambda: SyncVectorEnv([Countdown] * 3, autoreset_mode=mode)


LAYOUTS = {"separate": Countdown} | {mode.name: vector(mode) for mode in AutoresetMode}
CONFIG = {"env": Countdown, "seed": 0, "framework": "numpy", "num_envs_per_worker": 3}
CONFIG |= {"timesteps_per_iteration": 100, "train_batch_size": 48, "rollout_fragment_length": 7}


class Follower(rlcore.Callbacks):
    def __init__(self):
        self.playing = set()

    def on_episode_start(self, episode):
        assert episode.env_index not in self.playing
        self.playing.add(episode.env_index)
        episode.user_data["seen"] = []

    def on_episode_step(self, episode, info):
        episode.user_data["seen"].append(info["left"])
        assert episode.length == episode.total_reward == len(episode.user_data["seen"])
        if episode.length == 2:
            episode.custom_metrics["midway"] = info["left"]

    def on_episode_end(self, episode):
        self.playing.remove(episode.env_index)
        assert episode.user_data["seen"] == list(range(episode.length))[::-1]
        assert episode.info["left"] == 0


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_step_is_shown_once_and_in_order_and_training_is_the_same(layout):
    found = []
    for callbacks in (None, Follower):
        with rlcore.build(REFERENCE, CONFIG | {"callbacks": callbacks}, LAYOUTS[layout]) as trainer:
            result, evaluated = trainer.train(), trainer.evaluate(4)
            found.append([result["episodes_total"], result["episode_len_mean"]])
            found[-1] += [result["success_rate"], trainer.get_policy().get_weights()]
    np.testing.assert_equal(*found)
    for each in (result, evaluated):
        assert each["custom_metrics"]["midway_mean"] == pytest.approx(each["episode_len_mean"] - 2)
        assert each["success_rate"] == pytest.approx((each["episode_len_mean"] - 3) / 2)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_info_keys_report_the_last_info_and_a_missing_one_is_pointed_out(layout, caplog):
    config = CONFIG | {"info_keys": ["costs/fuel", "lefft"], "evaluation_interval": 1}
    (result,) = rlcore.run(
        REFERENCE, config, {"success_rate": 0, "training_iteration": 1}, env=LAYOUTS[layout]
    )
    for each in (result, result["evaluation"]):
        fuel = each["custom_metrics"]["costs/fuel_mean"]
        assert fuel == pytest.approx(2 * each["episode_len_mean"])
    assert "has no 'lefft'" in caplog.text
    assert "Did you mean 'left'" in caplog.text


def test_a_list_is_called_in_order_and_each_hook_takes_what_it_names(tmp_path):
    calls = []

    class Mine(rlcore.Callbacks):
        def on_evaluate_end(self, result):
            result["mine"] = 7

        def on_checkpoint(self, path):
            calls.append(rlcore.load_policy(path).timestep > 0)

        def on_run_end(self, trainer, result):
            calls.append((result["training_iteration"], trainer.evaluate(1)["mine"]))

    callbacks = [{"on_train_result": lambda: calls.append("first")}, Mine, "rlcore:Callbacks"]
    callbacks.append({"on_train_result": lambda result: calls.append(result["evaluation"]["mine"])})
    config = CONFIG | {"callbacks": callbacks, "evaluation_interval": 1}
    rlcore.run(REFERENCE, config, {"training_iteration": 1}, out=tmp_path)
    assert calls == [False, "first", 7, True, (1, 7)]


def test_the_run_ends_once_even_after_a_failure():
    ends = []
    callbacks = {"on_train_result": lambda: 1 / 0, "on_run_end": lambda: ends.append(1)}
    trainer = rlcore.build(REFERENCE, CONFIG | {"callbacks": callbacks})
    with pytest.raises(ZeroDivisionError), trainer:
        trainer.train()
    trainer.stop()
    assert ends == [1]


def test_a_source_that_shows_no_steps_refuses_a_callback_that_needs_them():
    class Silent(Source):
        observation_space, action_space = Countdown.observation_space, Countdown.action_space
        num_envs, reports_episodes = 1, True

        def __init__(self, context):
            pass

        def sample_by_policy(self, policies, deadline):
            return Sampled({}, [rlcore.Episode(1.0, 1)], 1)

    config = {"framework": "numpy", "callbacks": Follower}
    with pytest.raises(rlcore.ConfigError, match="on_episode_step would never be called"):
        rlcore.run(REFERENCE.with_updates(source=Silent), config, {"training_iteration": 1})


def test_a_function_stops_a_run_and_its_resume(tmp_path):
    def is_done(result):
        return result["training_iteration"] >= 3

    assert len(rlcore.run(REFERENCE, CONFIG, is_done, out=tmp_path)) == 3
    assert rlcore.run(REFERENCE, CONFIG, is_done, out=tmp_path, resume=True) == []
    with pytest.raises(rlcore.ConfigError, match="takes one argument"):
        rlcore.run(REFERENCE, CONFIG, lambda trial, result: True)


def test_a_plateau_is_counted_in_evaluations_and_through_a_resume(tmp_path):
    def scripted(trainer, result):
        result["episode_reward_mean"] = {2: 1.0, 4: 0.0, 6: 5.0}.get(trainer.iteration, 5.0)

    config = CONFIG | {"evaluation_interval": 2, "callbacks": {"on_evaluate_end": scripted}}
    key = "evaluations_without_improvement"
    first = rlcore.run(REFERENCE, config, {"training_iteration": 8}, out=tmp_path)
    rest = rlcore.run(REFERENCE, config, {key: 3}, out=tmp_path, resume=True)
    assert [x[key] for x in first + rest] == [0, 0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3]
    with pytest.raises(rlcore.ConfigError, match="needs the setting evaluation_interval"):
        rlcore.run(REFERENCE, CONFIG, {key: 3})


class Counting(rlcore.Callbacks):
    def __init__(self):
        self.seen = {"iterations": np.zeros(1), "by step": {}}

    def on_train_result(self, result):
        self.seen["iterations"] += 1
        self.seen["by step"][result["timesteps_total"]] = (1, float("inf"))
        result["counted"] = [self.seen["iterations"][0], len(self.seen["by step"])]

    def get_state(self):
        return self.seen

    def set_state(self, state):
        self.seen = state


def resumed(out, iterations, callbacks):
    config = {"env": "CartPole-v1", "framework": "numpy", "callbacks": callbacks}
    stop = {"training_iteration": iterations}
    return rlcore.run(REFERENCE, config, stop, out=out, resume=True)[-1]


def test_a_callback_keeps_its_state_over_a_resume_though_others_come_and_go(tmp_path):
    resumed(tmp_path, 2, Counting)
    assert resumed(tmp_path, 3, [rlcore.Callbacks, Counting()])["counted"] == [3, 3]
    states = []
    keeper = {"get_state": lambda: 7, "set_state": lambda state: states.append(state)}
    assert resumed(tmp_path, 4, [keeper, Counting])["counted"] == [4, 4]
    resumed(tmp_path, 5, keeper)
    assert states == [7]


@pytest.mark.parametrize("get_state", [lambda: {"lock": object()}, lambda: {1}, lambda: 1 / 0])
def test_a_state_that_cannot_be_stored_is_reported_and_the_weights_are_saved(
    get_state, tmp_path, caplog
):
    for count in (1, 2):
        result = resumed(tmp_path, count, {"get_state": get_state, "set_state": pytest.fail})
    assert result["training_iteration"] == 2
    assert "Saving without the state of the callback" in caplog.text


def test_a_state_that_is_only_given_or_only_taken_is_refused(tmp_path):
    with pytest.raises(rlcore.ConfigError, match="both get_state and set_state"):
        resumed(tmp_path, 1, {"get_state": lambda: 0})

import os
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore._plugins import host
from rlcore.testing import REFERENCE, ConstantEnv, RandomEnv


class Scripted(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, result):
        self.result = result

    def reset(self, *, seed=None, options=None):
        return np.zeros(2), {}

    def step(self, action):
        return self.result


def build(env, **config):
    return rlcore.build(REFERENCE, {"framework": "numpy", "seed": 0, **config}, env)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((np.zeros(3), 0, False, False, {}), r"shape \(3,\).*\(2,\)"),
        ((0.0, 0, False, False, {}), r"shape \(\)"),
        ((None, 0, False, False, {}), "observation"),
        ((np.array([0, np.nan]), 0, False, False, {}), "observation holds NaN"),
        ((np.zeros(2), np.nan, False, False, {}), "reward is NaN"),
        ((np.zeros(2), [1, 2], False, False, {}), "reward must be one number"),
        ((np.zeros(2), 0, False, {}), "4 values"),
    ],
)
def test_a_broken_environment_is_named_with_its_worker(result, message):
    with (
        build(Scripted, env_config={"result": result}) as trainer,
        pytest.raises(rlcore.EnvError, match=f"Scripted on worker 0.*{message}"),
    ):
        trainer.train()


def test_float64_observations_are_cast():
    with build(partial(Scripted, (np.full(2, 0.1), np.array([2.0]), True, False, {}))) as trainer:
        assert trainer.workers.sample()[0]["obs"].dtype == np.float32
        assert trainer.train()["episode_reward_mean"] == 2


def test_a_creator_gets_env_config_as_one_dict_or_as_keywords():
    seen = []

    def by_dict(cfg):
        seen.append((dict(cfg), cfg.worker_index, cfg.vector_index))
        return ConstantEnv()

    rlcore.register_env("by-dict", by_dict)
    build("by-dict", env_config={"a": 1}, num_envs_per_worker=2).stop()
    assert seen == [({"a": 1}, 0, 0), ({"a": 1}, 0, 1)]
    with build(ConstantEnv, env_config={"truncates": True}) as trainer:
        assert trainer.workers.sample()[0]["truncated"].any()


def test_an_environment_is_found_in_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "my_worlds.py").write_text("from rlcore.testing import ConstantEnv as World\n")
    monkeypatch.chdir(tmp_path)
    with build("my_worlds:World") as trainer:
        assert trainer.train()["episode_reward_mean"] == 1
    with pytest.raises(rlcore.ConfigError, match="no 'Word'.*'World'"):
        build("my_worlds:Word")


@pytest.mark.parametrize("native", [True, False])
def test_a_gymnasium_id_takes_its_options_in_either_vector_form(native):
    with build(
        "CartPole-v1", native_vector_env=native, env_config={"max_episode_steps": 5}
    ) as trainer:
        assert (trainer.workers.local_worker().source.envs.env is not None) == native
        assert trainer.train()["episode_len_mean"] == 5


class Exclusive(ConstantEnv):
    """Allows one instance a process, and logs its life."""

    def __init__(self, folder):
        super().__init__()
        self.lock = os.path.join(folder, str(os.getpid()))
        os.mkdir(self.lock)

    def close(self):
        os.rmdir(self.lock)


def test_with_one_environment_a_worker_no_process_holds_two_and_all_are_closed(tmp_path):
    config = {
        "num_envs_per_worker": 1,
        "env_config": {"folder": tmp_path},
        "evaluation_interval": 1,
    }
    with build(Exclusive, **config) as trainer:
        assert trainer.train()["evaluation"]["episode_reward_mean"] == 1
        assert len(list(tmp_path.iterdir())) == 2
    assert not list(tmp_path.iterdir())


def test_environments_are_closed_when_building_fails(tmp_path):
    with pytest.raises(FileExistsError):
        build(Exclusive, env_config={"folder": tmp_path})
    assert not list(tmp_path.iterdir())


def test_an_episode_that_never_ends_is_cut_off_in_evaluation(caplog):
    endless = partial(Scripted, (np.zeros(2), 1, False, False, {}))
    with build(endless, evaluation_max_episode_steps=9) as trainer:
        assert trainer.evaluate(2)["episode_len_mean"] == 9
    assert "cut off" in caplog.text


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_that_only_a_type_checker_can_resolve_are_left_alone():
    def make(config: OnlyForTypes):  # noqa: F821
        return RandomEnv()

    def on_train_result(result: OnlyForTypes):  # noqa: F821
        result["seen"] = True

    config = {"framework": "numpy", "callbacks": {"on_train_result": on_train_result}}
    with rlcore.build(REFERENCE, config | {"timesteps_per_iteration": 1}, make) as trainer:
        assert trainer.train()["seen"]


def test_a_vector_of_rewards_is_refused_with_one_example_and_a_remedy():
    result = (np.zeros(2), np.array([7.0, 8.0]), False, False, {})
    with build(lambda: Scripted(result)) as trainer, pytest.raises(rlcore.EnvError) as refusal:
        trainer.train()
    assert str(refusal.value).count("7.") == 1
    assert "TransformReward" in str(refusal.value)


def test_a_reward_of_nan_is_refused_in_evaluation_too():
    with (
        build(partial(Scripted, (np.zeros(2), np.nan, True, False, {}))) as trainer,
        pytest.raises(rlcore.EnvError, match="reward is NaN"),
    ):
        trainer.evaluate(2)


def test_an_episode_whose_metric_is_nan_is_left_out_of_it():
    def make(config):
        info = {"miss": [np.nan, 2.0, 4.0][config.vector_index], "never": np.nan}
        return Scripted((np.zeros(2), 0, True, False, info))

    with build(make, num_envs_per_worker=3, info_keys=["miss", "never"]) as trainer:
        metrics = trainer.evaluate(3)["custom_metrics"]
    assert [metrics[f"miss_{x}"] for x in ("mean", "min", "max")] == [3, 2, 4]
    assert np.isnan(metrics["never_mean"])


def test_a_stop_finds_a_metric_with_a_dot_in_its_name():
    env = partial(Scripted, (np.zeros(2), 0, True, False, {"top.5": 1}))
    config = {"framework": "numpy", "env": env, "info_keys": ["top.5"]}
    stop = {"custom_metrics/top.5_mean": 1, "training_iteration": 3}
    assert len(rlcore.run(REFERENCE, config, stop)) == 1


class WithItems(Scripted):
    def __init__(self, items):
        self.observation_space = spaces.Dict(me=spaces.Dict(at=spaces.Discrete(2), items=items))
        super().__init__(({"me": {"at": 0, "items": ()}}, 1, True, False, {}))

    def reset(self, *, seed=None, options=None):
        return self.result[0], {}


@pytest.mark.parametrize(
    "items",
    [
        spaces.Sequence(spaces.Discrete(3)),
        spaces.Graph(spaces.Box(0, 1, (2,)), None),
        spaces.OneOf([spaces.Discrete(2), spaces.Discrete(3)]),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_part_that_no_network_takes_is_refused_in_a_new_run_only(
    items, tmp_path, caplog, monkeypatch
):
    others = [x for x in host.installed_plugins() if "codec" not in x.offers]
    monkeypatch.setattr(host, "installed_plugins", lambda: others)
    env, refusal = partial(WithItems, items), r"me/items.*observation_keys to \[me/at\]"
    hint = r"\['me'\]\['items'\].*observation_keys.*pip install ./plugins/models-sets"
    with build(env, observation_keys=["me/at"]) as trainer:
        trainer.save(tmp_path)
    assert not caplog.text
    for config in ({}, {"observation_keys": ["me"]}, {"initial_weights": tmp_path}):
        is_final = isinstance(items, spaces.OneOf) or "initial_weights" in config
        with pytest.raises(rlcore.ConfigError, match=refusal if is_final else hint):
            build(env, **config)
    config = {"env": env, "observation_keys": None}
    with rlcore.restore(tmp_path, config, algorithm=REFERENCE) as trainer:
        assert trainer.train()["episode_reward_mean"] == 1
    assert "left out" in caplog.text

import pytest

import rlcore
from rlcore._settings.schedule import value_at
from rlcore.api import AsyncSamplesSettings, resolve_settings
from rlcore.testing import REFERENCE, ConstantEnv


def resolve(*layers):
    return resolve_settings(AsyncSamplesSettings, *layers)


def test_a_schedule_is_linear_between_points_and_flat_outside():
    points = [[0, 0.0005], [10_000, 0.000001]]
    assert value_at(points, 5000) == pytest.approx(0.0002505)
    assert value_at(points, 99_999) == 0.000001
    assert value_at([[10, 3], [20, 5]], 0) == 3


def test_a_later_lr_replaces_an_earlier_schedule_but_not_one_beside_it():
    schedule = {"lr_schedule": [[0, 0.5]]}
    assert resolve(schedule, {"lr": 0.1}).value_at("lr", 0) == 0.1
    assert resolve({"lr": 0.1, **schedule}).value_at("lr", 0) == 0.5


def test_groups_merge_and_given_dicts_stay_as_they_were():
    first = {"model": {"use_lstm": True}, "env_config": {"a": 1}}
    settings = resolve(first, {"model": {"max_seq_len": 4}, "env_config": {"b": 2}})
    assert (settings.model.use_lstm, settings.model.max_seq_len) == (True, 4)
    assert settings.env_config == {"a": 1, "b": 2}
    assert first == {"model": {"use_lstm": True}, "env_config": {"a": 1}}


def test_editing_the_default_config_changes_no_default():
    edited = REFERENCE.default_config()
    edited["model"]["fcnet_hiddens"].append(7)
    edited["exploration_config"]["type"] = "SoftQ"
    assert REFERENCE.default_config()["model"]["fcnet_hiddens"] == [64, 64]
    assert resolve().exploration_config == {"type": "StochasticSampling"}


def test_of_two_spellings_the_one_that_is_not_the_default_wins():
    defaults = AsyncSamplesSettings.defaults()
    assert resolve({**defaults, "sample_batch_size": 7}).rollout_fragment_length == 7
    both = {"sample_batch_size": defaults["rollout_fragment_length"], "rollout_fragment_length": 9}
    assert resolve(both).rollout_fragment_length == 9
    with pytest.raises(rlcore.ConfigError, match=r"sample_batch_size.*rollout_fragment_length"):
        resolve({"sample_batch_size": 7, "rollout_fragment_length": 9})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"gama": 0.9}, "'gama'.*'gamma'"),
        ({"model": {"use_lstn": True}}, "model.use_lstn.*model.use_lstm"),
        ({"use_lstm": True}, "model.use_lstm"),
        ({"model.use_lstm": True}, "nested, as {'model': {'use_lstm'"),
        ({"gamma": 1.5}, "gamma cannot be 1.5"),
        ({"lr": "fast"}, "lr cannot be 'fast'"),
        ({"lr": float("nan")}, "lr cannot be nan"),
        ({"num_workers": True}, "num_workers cannot be True"),
        ({"num_workers": 1.5}, "num_workers cannot be 1.5"),
        ({"opt_type": "rmsprob"}, "opt_type.*Did you mean 'rmsprop'"),
        ({"lr_schedule": [[5, 1], [2, 1]]}, "lr_schedule.*increase"),
        ({"model": {"conv_filters": [[16, 3]]}}, "model.conv_filters"),
        ({"model": 3}, "model cannot be 3"),
        ({"exploration_config": {"type": "Stochastic"}}, "StochasticSampling"),
        ({"exploration_config": {"stddev": 1}}, "exploration_config.*stddev"),
        ({"exploration": "GaussianNoise"}, "needs Box actions"),
        ({"env_config": {"truncate": True}}, "env_config.*'truncates'"),
        ({"callbacks": {"on_sample_end": print}}, "on_sample_end.*never called"),
        ({"num_gpus": 1, "framework": "numpy"}, "1 GPU.*num_gpus"),
    ],
)
def test_a_bad_setting_is_refused_by_name(config, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.build(REFERENCE, {"framework": "numpy", **config}, ConstantEnv)


def test_an_unmerged_dict_is_replaced_whole():
    class Whole(AsyncSamplesSettings):
        unmerged = ("env_config",)

    layers = {"env_config": {"a": 1}}, {"env_config": {"b": 2}}
    assert resolve_settings(Whole, *layers).env_config == {"b": 2}


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ([{"hunter": {"lr": 0.1}}], "a list of ids, or a dict"),
        ({"hunter": {"checkpoint": 5}}, "hunter has the checkpoint 5"),
    ],
)
def test_policies_in_a_wrong_form_are_refused_by_name(policies, message):
    with pytest.raises(rlcore.ConfigError, match=f"multiagent.policies.*{message}"):
        resolve({"multiagent": {"policies": policies}})

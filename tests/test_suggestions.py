"""A refusal suggests only what was likely meant."""

import pytest

import rlcore
from rlcore._config.names import find_algorithm
from rlcore.api import resolve_settings, suggest


def settings(algorithm, **config):
    return resolve_settings(find_algorithm(algorithm).settings, config)


def refusal(algorithm, **config):
    with pytest.raises(rlcore.ConfigError) as caught:
        settings(algorithm, **config)
    return str(caught.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gama", "gamma"),
        ("gmama", "gamma"),
        ("lrr", "lr"),
        ("DNQ", "DQN"),
        ("numWorkers", "num_workers"),
        ("num-worker", "num_workers"),
        ("entropy_coef", "entropy_coeff"),
        ("trian_batch_size", "train_batch_size"),
        ("cartpole_v1", "CartPole-v1"),
    ],
)
def test_a_misspelling_is_suggested(typed, meant):
    assert suggest(typed, ["other", meant]) == f" Did you mean {meant!r}?"


@pytest.mark.parametrize(
    ("typed", "unrelated"),
    [
        ("n_step", "count_steps_by"),
        ("kl_coeff", "vf_loss_coeff"),
        ("kl_coeff", "vf_coeff"),
        ("A2C", "SAC"),
        ("TRPO", "PPO"),
        ("TQC", "BC"),
        ("v_min", "v_max"),
        ("vf_clip_param", "clip_param"),
        ("clip_param_schedule", "lr_schedule"),
        ("", "x"),
    ],
)
def test_another_word_is_not(typed, unrelated):
    assert suggest(typed, [unrelated]) == ""


@pytest.mark.parametrize(
    ("algorithm", "key", "owner"),
    [
        ("PPO", "n_step", "DQN"),
        ("IMPALA", "kl_coeff", "PPO"),
        ("PPO", "buffer_size", "SAC"),
        ("TD3", "target_entropy", "SAC"),
    ],
)
def test_a_key_of_another_algorithm_is_said_to_be_one(algorithm, key, owner):
    message = refusal(algorithm, **{key: 3})
    assert owner in message.partition("It is a setting of")[2]
    assert "Did you mean" not in message


@pytest.mark.parametrize("key", ["fcnet_hiddens", "fcnet_hidden"])
def test_a_key_outside_its_group_is_shown_its_place(key):
    assert "Did you mean 'model.fcnet_hiddens'" in refusal("PPO", **{key: [8]})


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [
        ("SAC", "target_entropy"),
        ("IMPALA", "minibatch_size"),
        ("PPO", "rollout_fragment_length"),
        ("DQN", "num_cpus_per_learner"),
    ],
)
def test_rllibs_auto_is_our_default_where_it_means_the_same(algorithm, key):
    assert settings(algorithm, **{key: "auto"}) == settings(algorithm)


def test_any_other_auto_is_refused():
    assert "remove it for the default" in refusal("PPO", evaluation_duration="auto")

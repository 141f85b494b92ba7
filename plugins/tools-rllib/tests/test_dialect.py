"""RLlib's keys on the core's own settings classes."""

import pytest

import rlcore
from rlcore.api import (
    AsyncReplaySettings,
    AsyncSamplesSettings,
    parse_assignments,
    resolve_settings,
)


def test_every_unsupported_rllib_key_is_listed_at_once_with_advice():
    config = {"horizon": 5, "batch_mode": "complete_episodes", "model": {"use_attention": True}}
    with pytest.raises(rlcore.ConfigError) as caught:
        resolve_settings(AsyncSamplesSettings, {**config, "vtrace": True})
    assert caught.type is rlcore.ConfigError
    for advice in ("3 problems", "max_episode_steps", "rollout_fragment_length", "model.use_lstm"):
        assert advice in str(caught.value)


def test_a_buffers_keys_win_over_a_copy_of_the_defaults():
    group = {
        "type": "MultiAgentReplayBuffer",
        "capacity": 20_000,
        "prioritized_replay_alpha": 0.5,
        "beta": 0.7,
        "worker_side_prioritization": False,
        "no_local_replay_buffer": True,
        "replay_sequence_length": 1,
    }
    config = {"replay_buffer_config": group, "num_steps_sampled_before_learning_starts": 123}
    apex = pytest.importorskip("rlcore_apex")
    settings = resolve_settings(apex.APEX.settings, apex.DEFAULT_CONFIG | config)
    assert (settings.buffer_size, settings.learning_starts) == (20_000, 123)
    assert (settings.prioritized_replay_alpha, settings.prioritized_replay_beta) == (0.5, 0.7)
    assert not settings.prioritized_replay
    assert not settings.worker_side_prioritization


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"learning_rate": 0.1}, "set lr instead"),
        ({"parameter_noise": True}, "explore with noisy"),
        (
            parse_assignments("--set", ["model.custom_options.norm=yes"], nest=True),
            "switch or text",
        ),
        ({"replay_buffer_config": 5}, "must hold keys"),
        ({"replay_buffer_config": {"capacty": 5}}, "Did you mean 'capacity'"),
        ({"replay_buffer_config": {"type": "Reservoir"}}, "type cannot be 'Reservoir'"),
        ({"replay_buffer_config": {"replay_sequence_length": 20}}, "can only be 1"),
        ({"replay_buffer_config": {"capacity": 50}, "buffer_size": 60}, "two spellings"),
        (
            {"replay_buffer_config": {"type": "ReplayBuffer", "prioritized_replay": True}},
            "contradicts",
        ),
    ],
)
def test_what_cannot_be_followed_is_refused_with_advice(config, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        resolve_settings(AsyncReplaySettings, config)

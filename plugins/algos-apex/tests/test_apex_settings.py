import pytest
from gymnasium import spaces

import rlcore
from rlcore import ConfigError
from rlcore.api import read_preset, resolve_settings
from rlcore.testing import RandomEnv
from rlcore_apex import APEX, DEFAULT_CONFIG, DQN, DQN_DEFAULT_CONFIG, ApexTrainer, DQNTrainer


def test_apex_has_the_defaults_that_its_users_know():
    expected = {
        "num_workers": 32,
        "num_gpus": 1,
        "n_step": 3,
        "buffer_size": 2_000_000,
        "learning_starts": 50_000,
        "train_batch_size": 512,
        "sample_batch_size": 50,
        "target_network_update_freq": 500_000,
        "timesteps_per_iteration": 25_000,
        "min_iter_time_s": 30,
        "exploration": {"type": "PerWorkerEpsilonGreedy"},
        "worker_side_prioritization": True,
        "optimizer": {"max_weight_sync_delay": 400, "num_replay_buffer_shards": 4, "debug": False},
    }
    assert {key: DEFAULT_CONFIG[key] for key in expected} == expected


def test_apex_shares_the_network_and_loss_of_dqn():
    for part in ("networks", "objectives", "targets", "postprocess"):
        assert getattr(APEX, part) is getattr(DQN, part)


@pytest.mark.parametrize("key", ["sample_batch_size", "rollout_fragment_length"])
def test_either_spelling_can_be_edited_in_a_copy_of_the_defaults(key):
    settings = resolve_settings(APEX.settings, DEFAULT_CONFIG | {key: 7, "exploration": "SoftQ"})
    assert settings.rollout_fragment_length == 7
    assert settings.exploration_config == {"type": "SoftQ"}
    assert resolve_settings(DQN.settings, DQN_DEFAULT_CONFIG).to_dict() == DQN_DEFAULT_CONFIG


def test_the_small_preset_is_two_workers_and_two_shards_without_a_gpu():
    request = ApexTrainer.default_resource_request(read_preset(APEX, "small").config)
    assert request.bundles == [{"CPU": 1}] * 5
    assert ApexTrainer.default_resource_request().required_resources == {"CPU": 37, "GPU": 1}


def test_a_missing_gpu_names_the_small_preset():
    with pytest.raises(ConfigError, match=r"1 GPU.*--preset small"):
        ApexTrainer({"framework": "numpy"}, RandomEnv)


@pytest.mark.ray
@pytest.mark.slow
def test_missing_memory_names_the_small_preset_before_most_workers_start(tmp_path):
    def make_env(config):
        (tmp_path / str(config.worker_index)).touch()
        return RandomEnv(spaces.Box(0, 1, (10**6,)))

    config = {"framework": "numpy", "num_gpus": 0, "optimizer": {"num_replay_buffer_shards": 1}}
    try:
        rlcore.init(num_cpus=1)
        with pytest.raises(ConfigError, match=r"about 16,000\.0 GB.*workers.*--preset small"):
            ApexTrainer(config | {"model": {"fcnet_hiddens": [1]}}, make_env)
    finally:
        rlcore.shutdown()
    assert len(list(tmp_path.iterdir())) <= 4


@pytest.mark.parametrize("space", [spaces.Box(-1, 1, (1,)), spaces.MultiDiscrete([2, 2])])
def test_other_action_spaces_are_refused_by_name(space):
    with pytest.raises(ConfigError, match=f"need Discrete actions, not {type(space).__name__}"):
        DQNTrainer({"framework": "numpy", "env_config": {"action_space": space}}, RandomEnv)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"optimizer": {"num_replay_buffer_shards": 2}}, "has one buffer"),
        ({"num_multi_gpu_tower_stacks": 2}, "num_multi_gpu_tower_stacks is not supported"),
        ({"n_step": 0}, "n_step cannot be 0"),
    ],
)
def test_settings_that_dqn_cannot_follow_are_refused(config, message):
    with pytest.raises(ConfigError, match=message):
        DQNTrainer(config, RandomEnv)

import json

import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import RandomEnv
from rlcore.tools import Plan, Trial
from rlcore_apex import DQN, DQN_DEFAULT_CONFIG

GRID = {"env": RandomEnv, "env_config": {"observation_space": spaces.Box(0, 1, (8, 8, 2), bool)}}
GRID |= {"framework": "numpy", "seed": 0, "timesteps_per_iteration": 1, "learning_starts": 10}
FLAT = {"model": {"grid_filters": 0}}


def used(config):
    with rlcore.build("DQN", config) as trainer:
        lr = trainer.train()["info"]["learner"]["default_policy"]["cur_lr"]
        assert trainer.config["lr"] == lr
        return lr, trainer.get_policy().get_weights()["q/main/fc0/b"].size


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (GRID, (2.5e-4, 128)),
        (DQN_DEFAULT_CONFIG | GRID, (1e-3, 64)),
        (GRID | {"lr": 1e-3, "model": {"fcnet_hiddens": [64, 64]}}, (1e-3, 64)),
        (GRID | {"exploration_config": {"type": "SoftQ"}}, (2.5e-4, 128)),
        (GRID | FLAT, (1e-3, 64)),
    ],
    ids=["plain", "a copy of the defaults", "given at their default", "softq", "no filters"],
)
def test_a_grid_changes_the_defaults_that_were_not_given(config, expected):
    assert used(config) == expected


@pytest.mark.ray
def test_a_remote_worker_comes_to_the_same_network():
    assert used(GRID | {"num_workers": 1}) == (2.5e-4, 128)
    rlcore.shutdown()


@pytest.mark.parametrize("key", ["rollout_fragment_length", "num_envs_per_worker", "num_workers"])
def test_a_task_cannot_change_what_the_workers_were_made_from(key):
    class Late(DQN.settings):
        def for_task(self, spaces):
            return {"lr": 0.1, key: 2}

    with pytest.raises(rlcore.ConfigError, match=f"for_task cannot change {key}: the workers"):
        rlcore.build(DQN.with_updates(name="Late", settings=Late), GRID)


def test_the_run_folder_repeats_and_resumes_the_run_as_it_was(tmp_path):
    rlcore.run("DQN", GRID | {"lr": 1e-3}, {"training_iteration": 1}, out=tmp_path)
    recorded = json.loads((tmp_path / "settings.json").read_text())["config"]
    assert used(recorded | GRID) == (1e-3, 128)
    with rlcore.restore(tmp_path) as trainer:
        assert (trainer.config["lr"], trainer.config["training_intensity"]) == (1e-3, 4)


@pytest.mark.parametrize("model", [FLAT["model"], {"layer_norm": False, "fcnet_hiddens": [64, 64]}])
def test_a_saved_policy_brings_its_own_network(model, tmp_path):
    with rlcore.build("DQN", GRID | {"model": model}) as trainer:
        trainer.train()
        path, names = trainer.save(tmp_path), trainer.get_policy().get_weights().keys()
    assert used(GRID | {"initial_weights": path})[1] == 64
    with rlcore.build("DQN", GRID) as trainer:
        trainer.restore(path)
        assert trainer.get_policy().get_weights().keys() == names


def test_a_schedulers_trial_goes_on_with_them(tmp_path):
    plan = Plan("DQN", [GRID], {"training_iteration": 9})
    with (first := Trial(plan, None, "key", "name")).trainer as trainer:
        trainer.train()
        first.save(tmp_path)
    with Trial(plan, tmp_path, "key", "name").trainer as second:
        assert second.config == trainer.config
        assert second.train()["training_iteration"] == 2

import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import RandomEnv

GRID = {"env": RandomEnv, "env_config": {"observation_space": spaces.Box(0, 1, (8, 8, 2), bool)}}
GRID |= {"framework": "numpy", "seed": 0}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, (256, 3, True)),
        ({"train_batch_size": 128}, (128, 10, True)),
        ({"num_sgd_iter": 10}, (128, 10, True)),
        ({"model": {"layer_norm": False}}, (256, 3, False)),
        ({"model": {"grid_filters": 0}}, (128, 10, False)),
    ],
)
def test_a_grid_changes_the_groups_of_defaults_that_were_left_alone(config, expected):
    with rlcore.build("PPO", GRID | config) as trainer:
        settings, weights = trainer.settings, trainer.get_policy().get_weights()
    is_normalised = any("/norm/" in name for name in weights)
    assert (settings.sgd_minibatch_size, settings.num_sgd_iter, is_normalised) == expected

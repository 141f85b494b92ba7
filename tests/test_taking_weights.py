"""A trainer that takes weights acts as they did, or refuses them."""

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import RandomEnv

SMALL = {"framework": "numpy", "seed": 0, "model": {"fcnet_hiddens": [8]}}
SMALL |= {"num_envs_per_worker": 2, "train_batch_size": 64, "timesteps_per_iteration": 1}


def random_env(observations=None, actions=None, **config):
    options = {"observation_space": observations, "action_space": actions}
    return rlcore.build("IMPALA", SMALL | {"env_config": options} | config, RandomEnv)


@pytest.mark.parametrize(
    "change", [{"model": {"fcnet_activation": "relu"}}, {"normalize_actions": False}]
)
def test_restore_brings_what_changes_the_policys_function(change, tmp_path):
    actions = spaces.Box(-4, 4, (1,))
    change = change | {"model": SMALL["model"] | change.get("model", {})}
    with random_env(actions=actions, **change) as saved, random_env(actions=actions) as trainer:
        saved.train()
        trainer.restore(saved.save(tmp_path))
        found = [x.compute_single_action([1, 0, -1], explore=False) for x in (saved, trainer)]
    assert found[0] == found[1]


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_weights_that_are_not_finite_are_refused(value):
    with random_env() as trainer:
        policy = trainer.get_policy()
        before = policy.get_weights()
        with pytest.raises(rlcore.ConfigError, match="policy/main/fc0/b holds NaN or an infinite"):
            policy.set_weights(before | {"policy/main/fc0/b": np.full(8, value)})
        np.testing.assert_equal(policy.get_weights(), before)

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from rlcore.api import Policy
from rlcore_ppo.advantages import add_advantages

NOISE = np.random.default_rng(0).normal(size=(33, 2)).astype(np.float32)
# Almost the discounted values of a reward that lies beyond the fragment.
FORESIGHT = 0.9 ** np.arange(33, 0, -1, dtype=np.float32)[:, None] + NOISE / 1000


@pytest.mark.parametrize(
    ("values", "reward", "reward_filter", "steers"),
    [
        (NOISE, 0, "auto", False),
        (NOISE, 1, "auto", True),
        (NOISE, 0, "NoFilter", True),
        (FORESIGHT, 0, "auto", True),
    ],
)
def test_without_a_reward_only_values_that_explain_something_steer(
    values, reward, reward_filter, steers
):
    rewards = np.zeros((32, 2), np.float32)
    rewards[5, 1] = reward
    fragment = {"rewards": rewards, "vf_preds": values, "valid": np.ones((32, 2), bool)}
    fragment["terminated"] = ~fragment["valid"]
    settings = SimpleNamespace(gamma=0.9, lambda_=0.95, reward_filter=reward_filter)
    policy = SimpleNamespace(settings=settings, compute=partial(Policy.compute, None))
    found = add_advantages(fragment, policy)
    assert found["advantages"].any() == steers
    assert not np.allclose(found["value_targets"], values[:-1], rtol=0, atol=1e-6)

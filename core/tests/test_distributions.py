import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.api import Categorical, Gaussian, Settings, Spaces, numpy_ops, resolve_settings
from rlcore.testing import REFERENCE, RandomEnv

MIXED = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "abs", "tanh"])
def test_numpy_ops_take_their_argument_by_name(name):
    assert getattr(numpy_ops, name)(x=2.0) == getattr(np, name)(2.0)


def test_sampled_frequencies_match_the_probabilities_and_the_mask():
    logits = np.tile(np.log([1, 2, 100, 5], dtype=np.float32), (40_000, 1))
    distribution = Categorical(numpy_ops, logits, np.array([1, 1, 0, 1], np.float32))
    counts = np.bincount(distribution.sample(np.random.default_rng(0)), minlength=4)
    np.testing.assert_allclose(counts / 40_000, [1 / 8, 2 / 8, 0, 5 / 8], atol=0.01)
    assert counts[2] == 0
    assert distribution.mode()[0] == 3
    assert distribution.entropy()[0] == pytest.approx(0.900256, abs=1e-5)


def test_gaussian_log_prob():
    distribution = Gaussian(numpy_ops, np.array([[1.0]]), np.log([[2.0]]))
    assert distribution.log_prob(np.array([[3.0]]))[0] == pytest.approx(-2.112086, abs=1e-5)


def test_entropy_and_kl_of_a_mixed_space_match_sampling():
    codec = Spaces(spaces.Discrete(2), MIXED, resolve_settings(Settings)).actions
    rng = np.random.default_rng(0)
    outputs = rng.normal(0, 0.5, (2, 1, codec.num_outputs)).astype(np.float32)
    p, q = (codec.distribution(numpy_ops, np.repeat(x, 100_000, 0)) for x in outputs)
    actions = p.sample(rng)
    assert p.entropy()[0] == pytest.approx(-p.log_prob(actions).mean(), abs=0.03)
    assert p.kl(q)[0] == pytest.approx((p.log_prob(actions) - q.log_prob(actions)).mean(), rel=0.03)


def test_gaussian_noise_records_the_probability_of_what_it_did():
    config = {
        "framework": "numpy",
        "env_config": {"action_space": spaces.Box(-9, 9, (1,))},
        "exploration_config": {"type": "GaussianNoise", "stddev": 0.01},
        "seed": 0,
    }
    with rlcore.build(REFERENCE, config, RandomEnv) as trainer:
        (fragment,) = trainer.workers.sample()
        greedy = trainer.get_policy().evaluate_batch(fragment)["policy"][:-1, :, :1]
    z = (fragment["actions"] - greedy)[..., 0] / 0.01
    assert z.std() == pytest.approx(1, abs=0.2)
    expected = -0.5 * z**2 - np.log(0.01 * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(fragment["action_logp"], expected, atol=1e-3)

import pytest

import rlcore
from rlcore import testing

SMALL = {"env": testing.MatchEnv, "learning_starts": 200, "timesteps_per_iteration": 500}


def test_it_learns(backend):
    testing.check_learning("SOFTQ", SMALL | {"framework": backend}, 0.95, 5000)


def test_it_learns_in_any_units():
    testing.check_units("SOFTQ", SMALL | {"framework": "numpy"}, 0.95, 5000)


@pytest.mark.parametrize(("truncates", "value"), [(True, 2), (False, 1)])
def test_only_a_time_limit_is_bootstrapped(truncates, value):
    config = SMALL | {"env": testing.ConstantEnv, "env_config": {"truncates": truncates}}
    config |= {"framework": "numpy", "seed": 0, "gamma": 0.5}
    result = rlcore.run("SOFTQ", config, {"timesteps_total": 4000})[-1]
    assert result["info"]["learner"]["default_policy"]["mean_q"] == pytest.approx(value, rel=0.03)


def test_each_framework_computes_what_numpy_does(framework):
    testing.check_backend_parity("SOFTQ", SMALL | {"env": testing.MaskedEnv}, ["numpy", framework])

"""V-trace and GAE against numbers worked by hand, on every backend's ops."""

import numpy as np
import pytest

from rlcore._plugins import host
from rlcore.api import gae, vtrace


@pytest.fixture
def run(backend):
    made = host.resolve("backend", backend)()
    device = made.devices(0, False)[0]

    def run(function, constants, **columns):
        tensors = {
            k: made.tensor(np.array(x, np.float32)[:, None], device) for k, x in columns.items()
        }
        return [made.array(x)[:, 0] for x in function(made.ops, **constants, **tensors)]

    return run


@pytest.mark.parametrize(
    ("terminated", "targets", "advantages"),
    [(1, [0, 12.7], [-1, 10.7]), (0, [4.5, 12.7], [3.5, 10.7])],
    ids=["terminated", "truncated"],
)
def test_vtrace_stops_at_an_episodes_end(run, terminated, targets, advantages):
    # The middle row is the first episode's last observation, which is worth 5.
    found = run(
        vtrace,
        {"gamma": 0.9},
        log_rhos=[0, 0, 0],
        rewards=[0, 99, 10],
        values=[1, 5, 2, 3],
        terminated=[terminated, 0, 0],
        valid=[1, 0, 1],
    )
    np.testing.assert_allclose(found[0][[0, 2]], targets, atol=1e-5)
    np.testing.assert_allclose(found[1], [advantages[0], 0, advantages[1]], atol=1e-5)


TWO_STEPS = {"rewards": [1, 1], "values": [1, 2, 3], "terminated": [0, 0], "valid": [1, 1]}


def test_vtrace_clips_the_ratios(run):
    targets, advantages = run(vtrace, {"gamma": 0.9}, log_rhos=np.log([2, 0.5]), **TWO_STEPS)
    np.testing.assert_allclose(targets, [3.565, 2.85], atol=1e-5)
    np.testing.assert_allclose(advantages, [2.565, 0.85], atol=1e-5)


def test_each_vtrace_threshold_acts_on_its_own_output(run):
    constants = {"gamma": 0.9, "clip_rho": 1.5, "clip_pg_rho": 4.0}
    targets, advantages = run(vtrace, constants, log_rhos=np.log([2, 0.5]), **TWO_STEPS)
    np.testing.assert_allclose(targets, [1 + 1.5 * 1.8 + 0.9 * 0.85, 2.85], atol=1e-5)
    np.testing.assert_allclose(advantages, [2 * 2.565, 0.85], atol=1e-5)


def test_gae(run):
    _, advantages = run(gae, {"gamma": 0.9, "lambda_": 0.8}, **TWO_STEPS)
    np.testing.assert_allclose(advantages, [3.024, 1.7], atol=1e-5)


def test_values_without_the_bootstrap_row_are_refused(run):
    with pytest.raises(ValueError, match="one more row"):
        run(gae, {"gamma": 0.9, "lambda_": 0.8}, **{**TWO_STEPS, "values": [1, 2]})

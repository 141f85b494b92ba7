"""What holds for the tests of every package."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """TensorFlow and JAX trace each step anew in every test, which takes seconds.

    So by default they run in their own plugins' tests and in the comparisons across backends. Their
    other cases are `slow`, except in their own cells of the matrix.
    """
    if config.getoption("--rlcore-backend"):
        return
    for item in items:
        params = getattr(getattr(item, "callspec", None), "params", {})
        is_a_case = any(params.get(key) in ("tf", "jax") for key in ("backend", "framework"))
        is_kept = {"rl-tf", "rl-jax", "test_cross_backend.py"} & set(item.path.parts)
        has_a_place = any(map(item.get_closest_marker, ("learning", "faults", "gpu")))
        if is_a_case and not is_kept and not has_a_place:
            item.add_marker(pytest.mark.slow)

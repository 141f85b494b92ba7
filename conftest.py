"""Which tests count as slow without saying so."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """TensorFlow traces each step anew in every test, which takes seconds.

    So by default it runs in its own plugin's tests and in the comparisons across backends. Its
    other cases are `slow`, except in its own cell of the matrix.
    """
    if config.getoption("--rlcore-backend") == "tf":
        return
    for item in items:
        params = getattr(getattr(item, "callspec", None), "params", {})
        is_a_case = "tf" in (params.get("backend"), params.get("framework"))
        is_kept = {"rl-tf", "test_cross_backend.py"} & set(item.path.parts)
        has_a_place = any(map(item.get_closest_marker, ("learning", "faults", "gpu")))
        if is_a_case and not is_kept and not has_a_place:
            item.add_marker(pytest.mark.slow)

"""The fixtures and markers that installing rlcore gives pytest."""

from typing import Any

import pytest

from rlcore._plugins import host

_MARKERS = {
    "gpu(count=1)": "needs that many real GPUs, on the test's `backend` or `framework`",
    "learning": "a long learning run",
    "faults": "a slow fault test",
    "slow": "another long check",
    "ray": "starts Ray",
}


def installed_backends() -> list[str]:
    """One name for each backend plugin; its others are taken to be spellings of the first."""
    offered = [plugin.offers.get("backend") for plugin in host.installed_plugins()]
    return [next(iter(names)) for names in offered if names]


@pytest.fixture(params=installed_backends())
def backend(request: Any) -> str:
    """The name of each installed backend."""
    return str(request.param)


@pytest.fixture(params=[name for name in installed_backends() if name != "numpy"])
def framework(request: Any) -> str:
    """The name of each installed backend that has convolutions."""
    if not host.resolve("backend", request.param).convolutions:
        pytest.skip(f"{request.param} has no convolutions")
    return str(request.param)


def pytest_addoption(parser: Any) -> None:
    parser.addoption(
        "--rlcore-backend", help="leave out the rlcore tests that are for another backend"
    )


def _backend_of(item: Any) -> Any:
    params = getattr(getattr(item, "callspec", None), "params", {})
    return params.get("backend") or params.get("framework")


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    if chosen := config.getoption("--rlcore-backend"):
        others = [item for item in items if _backend_of(item) not in (None, chosen)]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]


def pytest_configure(config: Any) -> None:
    for marker, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: {meaning}")


def pytest_runtest_setup(item: Any) -> None:
    mark = item.get_closest_marker("gpu")
    name = _backend_of(item)
    if mark and isinstance(name, str) and host.find("backend", name):
        count = mark.kwargs.get("count", mark.args[0] if mark.args else 1)
        found = len(host.resolve("backend", name)().devices(count, False))
        if found < count:
            pytest.skip(f"needs {count} real GPU{'s' * (count > 1)}; {name} finds {found}")

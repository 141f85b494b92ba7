"""What holds for the tests of every package."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

# A shell's background job starts with Ctrl-C ignored, and the tests of interrupts need it.
signal.signal(signal.SIGINT, signal.default_int_handler)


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


class Command:
    """The `rlcore` command, run as a user would in a folder of the test's own."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def start(self, line, *more, prefix=(), **options):
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        arguments = [*prefix, sys.executable, "-m", "rlcore", *line.split(), *map(str, more)]
        process = subprocess.Popen(
            arguments, cwd=self.folder, start_new_session=True, **(defaults | options)
        )
        self.started.append(process)
        return process

    def __call__(self, line, *more, status=0, **options):
        process = self.start(line, *more, **options)
        out, err = process.communicate(timeout=300)
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(line, status, out, err)

    def wait_for(self, condition, process, timeout=120):
        deadline = time.monotonic() + timeout
        while not condition():
            assert process.poll() is None, process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def survivors(self, timeout=30):
        """The processes that were started in the test's folder and do not end."""

        def here(process):
            return process.info["cwd"] == str(self.folder) and process.pid != os.getpid()

        deadline = time.monotonic() + timeout
        while (found := list(filter(here, psutil.process_iter(["cwd", "cmdline"])))) and (
            time.monotonic() < deadline
        ):
            time.sleep(0.2)
        return [process.info["cmdline"] for process in found]


@pytest.fixture
def cli(tmp_path):
    command = Command(tmp_path.resolve())
    yield command
    for process in command.started:
        process.kill()
        process.communicate()

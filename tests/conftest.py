import os
import subprocess
import sys
import time

import hypothesis
import psutil
import pytest

# Both are seeded. `nox -s properties` asks for the second.
_QUICK = hypothesis.settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    phases=["explicit", "generate"],  # Shrinking a case that trains takes many minutes.
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.register_profile("quick", _QUICK)
hypothesis.settings.register_profile("deep", _QUICK, max_examples=400)
hypothesis.settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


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


@pytest.fixture
def namespaces():
    """Skips a test that needs network namespaces where they cannot be made."""
    try:
        subprocess.run(["unshare", "--net", "ip", "link"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("network namespaces need Linux, root and iproute2")

import os
import subprocess

import hypothesis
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


@pytest.fixture
def namespaces():
    """Skips a test that needs network namespaces where they cannot be made."""
    try:
        subprocess.run(["unshare", "--net", "ip", "link"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("network namespaces need Linux, root and iproute2")

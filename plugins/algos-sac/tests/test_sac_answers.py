"""The defaults are held to the testing kit's table of known answers."""

import pytest

from rlcore.testing import KNOWN_ANSWERS, check_known_answer

STEPS = {"rarer disaster": 24_000, "rare setback": 8000, "time limit": 8000, "late reward": 6000}
TD3_STEPS = STEPS | {"constant gain": 16_000, "constant cost": 8000}
"""Its targets move half as often, so large values take longer to build up. A chance bump in the
critic can hold the actor until it plays itself, which is after 10,000 steps."""


@pytest.mark.learning
@pytest.mark.parametrize("task", [name for name, x in KNOWN_ANSWERS.items() if x.masked is None])
@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_known_answers(name, task, request):
    if (name, task) == ("TD3", "rarer disaster"):
        reason = "Its actor settles between the dips that the critic fits to single disasters."
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    steps = (TD3_STEPS if name == "TD3" else STEPS).get(task, 3000)
    check_known_answer(name, task, steps, box=True)

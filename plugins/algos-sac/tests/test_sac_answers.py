"""The defaults are held to the testing kit's table of known answers."""

import pytest

from rlcore.testing import KNOWN_ANSWERS, check_known_answer

STEPS = {"rarer disaster": 8000, "rare setback": 8000, "time limit": 6000, "late reward": 6000}


@pytest.mark.learning
@pytest.mark.parametrize("task", [name for name, x in KNOWN_ANSWERS.items() if x.masked is None])
@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_known_answers(name, task):
    check_known_answer(name, task, STEPS.get(task, 3000), box=True)

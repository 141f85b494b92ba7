"""The defaults are held to the testing kit's table of known answers."""

import pytest

from rlcore.testing import KNOWN_ANSWERS, check_known_answer


@pytest.mark.learning
@pytest.mark.parametrize("task", KNOWN_ANSWERS)
def test_known_answers(task):
    check_known_answer("PPO", task, 50_000, {"framework": "numpy"})


def test_it_avoids_a_rare_disaster():
    check_known_answer("PPO", "rare disaster", 20_000, {"framework": "numpy"}, seeds=1)

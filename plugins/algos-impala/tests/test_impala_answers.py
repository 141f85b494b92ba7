"""The defaults are held to the testing kit's table of known answers."""

import pytest

from rlcore.testing import KNOWN_ANSWERS, check_known_answer


@pytest.mark.learning
@pytest.mark.parametrize("task", KNOWN_ANSWERS)
@pytest.mark.parametrize("name", ["IMPALA", "APPO"])
def test_known_answers(name, task):
    is_short = name == "APPO" and task not in ("rarer disaster", "rare setback")
    check_known_answer(name, task, 50_000 if is_short else 100_000, {"framework": "numpy"})


def test_it_avoids_a_rarer_disaster():
    check_known_answer("IMPALA", "rarer disaster", 100_000, {"framework": "numpy"}, seeds=1)

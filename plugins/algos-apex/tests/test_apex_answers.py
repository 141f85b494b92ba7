"""The defaults are held to the testing kit's table of known answers."""

import pytest

from rlcore.api import read_preset
from rlcore.testing import KNOWN_ANSWERS, check_known_answer


@pytest.mark.learning
@pytest.mark.parametrize("task", KNOWN_ANSWERS)
@pytest.mark.parametrize("name", ["DQN", "R2D2", pytest.param("APEX", marks=pytest.mark.ray)])
def test_known_answers(name, task):
    config = read_preset(name, "small").config if name == "APEX" else {}
    config |= {} if name == "R2D2" else {"framework": "numpy"}
    check_known_answer(name, task, 40_000 if task == "time limit" else 20_000, config)


@pytest.mark.parametrize("task", ["risky prize", "rare disaster"])
@pytest.mark.parametrize("preset", [None, pytest.param("rainbow", marks=pytest.mark.slow)])
def test_dqn_follows_the_mean(task, preset):
    config = read_preset("DQN", preset).config if preset else {}
    check_known_answer("DQN", task, 20_000, config | {"framework": "numpy"}, seeds=1)

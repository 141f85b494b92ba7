"""JSON Lines with one step a line, beside those with a batch a line."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore_bc.datasets.dataset import open_dataset

EITHER = {"obs": [0.1, 0.2], "actions": [0.3, 0.4]}


def opened(folder, lines, **options):
    (folder / "data.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return open_dataset(str(folder / "data.jsonl"), **options)


@pytest.mark.parametrize(
    ("line", "steps", "shape", "is_in_doubt"),
    [
        (EITHER, 1, (2,), True),
        ({"obs": [3, 1], "actions": [0, 1]}, 2, (), True),
        (EITHER | {"reward": 0}, 1, (2,), False),
        (EITHER | {"rewards": [0, 1]}, 2, (1,), False),
        (EITHER | {"type": "SampleBatch"}, 2, (1,), False),
        ({"obs": [0.1, 0.2, 0.3], "action": [0.3, 0.4]}, 1, (3,), False),
        ({"obs": [0.1, 0.2], "action": 1, "done": False, "info": {"a": "b"}}, 1, (2,), False),
        ({"obs": 2, "action": 1}, 1, (), False),
        ({"obs": [[0.1, 0.2]] * 4, "action": [0.5, 1]}, 1, (4, 2), False),
        ({"obs": [[0.1, 0.2]] * 2, "actions": [0, 1]}, 2, (2,), False),
        ({"obs": {"a": [0.1, 0.2], "b": 1}, "action": {"c": [0.5, 1]}}, 1, None, False),
    ],
)
def test_the_layout_is_recognised_and_a_doubt_is_told(line, steps, shape, is_in_doubt, tmp_path):
    dataset = opened(tmp_path, [line] * 40)
    assert (dataset.lengths.sum(), dataset.observation_space.shape) == (40 * steps, shape)
    assert any("a line could be" in x for x in dataset.summary) == is_in_doubt


@pytest.mark.parametrize(("size", "steps"), [(2, 40), (1, 80)])
def test_an_environment_settles_the_doubt(size, steps, tmp_path):
    dataset = opened(tmp_path, [EITHER] * 40, env_spaces=(spaces.Box(0, 1, (size,)),) * 2)
    assert dataset.lengths.sum() == steps
    assert not any("a line could be" in x for x in dataset.summary)


def test_episodes_and_values_hold_across_chunks(tmp_path):
    lines = [{"obs": [i, 0.5], "action": i % 2, "done": i % 7000 == 6999} for i in range(20_000)]
    dataset = opened(tmp_path, lines)
    assert dataset.lengths.tolist() == [7000, 7000, 6000]
    read = np.concatenate([steps.observations[:, 0] for _, steps in dataset.read(np.array([1]))])
    np.testing.assert_equal(read, np.arange(7000, 14_000))


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"obs": [0.5], "action": 1}, "line 6, column 'obs'.*another shape"),
        ({"obs": [0.5, 1]}, "line 6, column 'action': is missing"),
        ({"obs": [0.5, 1], "action": 1, "done": True}, "line 1, column 'done': is missing"),
    ],
)
def test_a_step_that_differs_is_named_by_its_line(odd, message, tmp_path):
    with pytest.raises(rlcore.ConfigError, match=message):
        opened(tmp_path, [{"obs": [0.5, 1], "action": 1}] * 5 + [odd])


def test_a_number_in_quotes_is_called_text(tmp_path):
    with pytest.raises(rlcore.ConfigError, match="'action': is the text '1'"):
        opened(tmp_path, [{"obs": ["0.5", "1"], "action": "1"}] * 5)

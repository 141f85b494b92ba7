"""Every reader tells a true end from a cut, and finds the observation after a cut."""

import json
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from rlcore_bc.datasets.dataset import open_dataset
from rlcore_bc.datasets.endings import Ending
from rlcore_bc.datasets.nests import split

END, CUT, LIKELY = Ending.TERMINATED, Ending.TRUNCATED, Ending.LIKELY_TRUNCATED


def with_cuts(sample):
    """Its second and third episodes are truncated."""
    for index in (1, 2):
        old = sample.episodes[index]
        sample.episodes[index] = replace(
            old, terminations=old.truncations, truncations=old.terminations
        )
    for name in ("terminations", "truncations"):
        sample.columns[name] = np.concatenate([getattr(e, name) for e in sample.episodes])
    seen = [split(sample.spaces[0], e.observations, "obs") for e in sample.episodes]
    for name in seen[0]:
        sample.columns[f"next_{name}"] = np.concatenate([each[name][1:] for each in seen])
    return sample


def last_observations(dataset):
    """By the position of the step before, as flat columns."""
    found = {}
    for _, steps in dataset.read(np.arange(len(dataset.lengths)), with_last=True):
        for row, position in enumerate(steps.last.positions if steps.last else ()):
            columns = split(dataset.observation_space, steps.last.observations, "obs")
            found[position] = {name: values[row] for name, values in columns.items()}
    return found


def assert_cuts(source, sample, endings=(END, CUT, CUT, END)):
    dataset = open_dataset(source, env_spaces=sample.spaces)
    assert dataset.endings.tolist() == list(endings)
    following = {k[5:]: x for k, x in sample.columns.items() if k.startswith("next_")}
    expected = {row: {name: x[row] for name, x in following.items()} for row in (7, 19)}
    np.testing.assert_equal(last_observations(dataset), expected)


@pytest.mark.parametrize("is_nest", [False, True])
def test_every_format_keeps_endings_and_last_observations(kind, is_nest, make_sample, tmp_path):
    nest = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(4))
    sample = with_cuts(make_sample(nest if is_nest else None))
    assert_cuts(sample.save(kind, tmp_path), sample)


def test_so_does_a_step_a_line(sample, tmp_path):
    columns = with_cuts(sample).columns
    lines = [json.dumps({k: x[row].tolist() for k, x in columns.items()}) for row in range(25)]
    (tmp_path / "steps.jsonl").write_text("\n".join(lines))
    assert_cuts(tmp_path / "steps.jsonl", sample)


def test_so_does_the_imitation_librarys_layout(sample, tmp_path):
    np.savez(
        tmp_path / "rollouts.npz",
        obs=np.concatenate([episode.observations for episode in with_cuts(sample).episodes]),
        acts=sample.columns["actions"],
        indices=[7, 8, 20],
        terminal=[True, False, False, True],
    )
    assert_cuts(tmp_path / "rollouts.npz", sample)


def log(lengths, **flags):
    """Each flag has a value for each episode's last step."""
    episode = np.repeat(np.arange(len(lengths)), lengths)
    is_last = np.diff(episode, append=-1) != 0
    columns = {name: np.array(values, bool)[episode] & is_last for name, values in flags.items()}
    return columns | {"obs": episode[:, None] + 0.5, "action": episode % 2, "episode": episode}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"terminated": [1, 0, 1], "truncated": [0, 1, 1]}, [END, CUT, END]),
        ({"terminals": [1, 0, 0], "timeouts": [0, 1, 0]}, [END, CUT, CUT]),
        ({"is_terminal": [1, 0, 0], "is_last": [1, 1, 1]}, [END, CUT, CUT]),
        ({"done": [1, 1, 0], "truncated": [0, 1, 0]}, [END, CUT, CUT]),
        ({"terminated": [1, 0, 0]}, [END, CUT, CUT]),
        ({"truncated": [0, 1, 0]}, [END, CUT, END]),
        ({"done": [1, 1, 0]}, [END, END, CUT]),
        ({}, [END, END, END]),
    ],
)
def test_what_the_flags_mean(flags, expected):
    assert open_dataset(log([3, 4, 2], **flags)).endings.tolist() == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"terminated": "fell", "truncated": "late"}, [END, CUT, CUT]),
        ({"done": ["fell", "late"]}, [END, END, CUT]),
    ],
)
def test_input_columns_names_the_flags(given, expected):
    data = log([3, 4, 2], fell=[1, 0, 0], late=[0, 1, 0])
    assert open_dataset(data, input_columns=given).endings.tolist() == expected


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ([20, 7, 20], [LIKELY, END, LIKELY]),
        ([20, 7, 19], [END, END, END]),
        ([2, 2, 2], [END, END, END]),
    ],
)
def test_episodes_that_pile_up_at_the_greatest_length_met_a_limit(lengths, expected):
    dataset = open_dataset(log(lengths, done=[1, 1, 1]), uses_endings=True)
    assert dataset.endings.tolist() == expected
    assert "3 episodes do not say whether they were terminated" in dataset.summary[-1]


@pytest.mark.parametrize("faulty", [np.full((9, 1), np.nan), np.zeros((9, 5)), ["text"] * 9])
def test_no_log_is_refused_for_its_next_observations(faulty):
    dataset = open_dataset(log([3, 4, 2], truncated=[1, 1, 1]) | {"next_obs": faulty})
    assert last_observations(dataset) == {}

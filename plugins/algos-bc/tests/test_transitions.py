"""Every reader gives each step with the observation that it led to, and its probability."""

from dataclasses import replace

import numpy as np
import pytest

import rlcore
from rlcore import ConfigError
from rlcore.api import Settings, Spaces
from rlcore_bc.datasets.dataset import open_dataset
from rlcore_bc.feeding.log import Log, open_transitions
from rlcore_bc.input_options import InputOptions


def read(source, spaces=None, memory_mb=1024, **options):
    """The dataset, and its valid steps as (obs, reward, next obs, terminated, log-probability)."""
    options = InputOptions(input=source, **options)
    dataset = open_transitions(options, spaces, "IQL", uses_probabilities=True)
    codecs = Spaces(dataset.observation_space, dataset.action_space, Settings())
    log = Log(dataset, np.arange(len(dataset.lengths)), codecs, memory_mb)
    rows = np.unique(log.draw(50 * log.steps, np.random.default_rng(0)))
    pairs, logp = log.fragment(rows, 1), log.take(rows)["action_logp"]
    assert pairs["valid"].all()
    assert sum(x["valid"].sum() for x in log.sweep()) == len(rows) == log.steps
    log.close()
    now, after = pairs["obs"]
    return dataset, (now, pairs["rewards"][0], after, pairs["terminated"][0], logp)


@pytest.mark.parametrize("memory_mb", [0, 1024])
def test_every_format_gives_transitions_and_probabilities(kind, memory_mb, sample, tmp_path):
    for index, old in enumerate(sample.episodes):
        ends = (old.terminations, old.truncations)[:: -1 if index in (1, 2) else 1]
        new = replace(old, terminations=ends[0], truncations=ends[1], action_logp=-old.rewards)
        sample.episodes[index] = new
    for name in ("terminations", "truncations", "action_logp"):
        sample.columns[name] = np.concatenate([getattr(e, name) for e in sample.episodes])
    sample.columns["next_obs"] = np.concatenate([e.observations[1:] for e in sample.episodes])
    source, columns = sample.save(kind, tmp_path), sample.columns
    dataset, (now, rewards, after, ended, logp) = read(source, sample.spaces, memory_mb)
    assert dataset.lengths.tolist() == sample.lengths
    np.testing.assert_equal((now, rewards, logp), (columns["obs"], -logp, columns["action_logp"]))
    np.testing.assert_equal(ended, columns["terminations"])
    np.testing.assert_equal(after[~ended], columns["next_obs"][~ended])


def walk(count=6, **columns):
    """Observation i is i + 0.5, and the third step terminates."""
    steps = np.arange(count)
    log = {"obs": steps + 0.5, "action": steps % 2, "reward": steps, "terminated": steps == 2}
    return log | columns


def pairs_of(log, **options):
    dataset, (now, _, after, ended, _) = read(log, **options)
    found = zip(now[:, 0].tolist(), after[:, 0].tolist(), ended, strict=True)
    return dataset, sorted((a, None if end else b) for a, b, end in found)


CONSECUTIVE = [(0.5, 1.5), (1.5, 2.5), (2.5, None), (3.5, 4.5), (4.5, 5.5)]


def test_without_next_observations_a_step_that_was_cut_off_is_left_out():
    assert pairs_of(walk())[1] == CONSECUTIVE


def test_rows_in_any_order_keep_their_own_next_observations():
    log, order = walk(next_obs=np.arange(6) + 1.5), [4, 1, 5, 2, 0, 3]
    dataset, pairs = pairs_of({name: x[order] for name, x in log.items()})
    assert pairs == [*CONSECUTIVE, (5.5, 6.5)]
    assert "4 rows have another next observation" in "".join(dataset.summary)


def test_a_gap_in_interleaved_episodes_joins_no_steps_and_starts_no_episode():
    obs = np.array([0.5, 10.5, 1.5, 11.5, 3.5, 12.5])
    log = walk(obs=obs, next_obs=obs + 1, episode=np.arange(6) % 2, terminated=np.zeros(6))
    dataset, pairs = pairs_of(log)
    assert pairs == [(x, x + 1) for x in sorted(obs)]
    assert (dataset.lengths.tolist(), dataset.resumed.tolist()) == ([2, 3, 1], [2])


def test_input_columns_names_the_next_observation_or_leaves_it_out():
    later = np.where(np.arange(6) == 2, np.nan, np.arange(6) + 1.5)
    dataset, pairs = pairs_of(walk(then=later), input_columns={"next_observation": "then"})
    assert pairs == [*CONSECUTIVE, (5.5, 6.5)]
    assert "not used" not in "".join(dataset.summary)
    faulty = walk(next_obs=["text"] * 6)
    assert pairs_of(faulty, input_columns={"next_observation": None})[1] == CONSECUTIVE


def test_a_state_that_is_only_ever_reached_belongs_to_the_inferred_space():
    dataset, _ = read(walk(obs=np.arange(6), next_obs=np.arange(6) + 1))
    assert dataset.observation_space.n == 7


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"action_prob": [0.25] * 6}, {}),
        ({"p": [0.25] * 6}, {"input_columns": {"p": "action_prob"}}),
    ],
)
def test_plain_probabilities_are_read_too(columns, options):
    np.testing.assert_allclose(read(walk(**columns), **options)[1][-1], np.log(0.25))


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (walk(terminated=None, episode=np.arange(6) // 3), "Add a column `terminated`"),
        (walk(reward=None), "has no column `reward`"),
        (walk(terminated=[0] * 6, truncated=[1] * 6), "Add a column `next_obs`"),
        (walk(next_obs=[1.5, np.nan, 0, 4.5, 5.5, 6.5]), "row 1, column 'next_obs': NaN.*null"),
        (walk(next_obs=np.zeros((6, 2))), "no column of next observations of its own shape"),
        (walk(action_prob=[1, 0, 1, 1, 1, 1]), "row 1.*is no probability"),
        (walk(action_logp=[0.3] * 6), "above 1. Probabilities go in a column action_prob"),
    ],
)
def test_what_gives_no_transitions_is_refused_and_is_still_cloned(log, message):
    log = {name: x for name, x in log.items() if x is not None}
    cloned = open_dataset(log)
    with pytest.raises(ConfigError, match=message):
        read(log, (cloned.observation_space, cloned.action_space))
    config = {"input": log, "num_workers": 0, "framework": "numpy", "model": {"fcnet_hiddens": [4]}}
    rlcore.build("MARWIL" if "reward" in log else "BC", config).stop()

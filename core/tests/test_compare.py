import json

import numpy as np
import pytest

import rlcore
from rlcore._extras.compare import compare, comparison
from rlcore._extras.seed_statistics import chance_of_lead, interquartile_mean, interval


def group(folder, finals, steps=(100, 200), key="episode_reward_mean", **config):
    """Each run rises in a straight line to its final value at 200 steps, in 4 seconds."""
    for seed, final in enumerate(finals):
        (run := folder / f"seed-{seed}").mkdir(parents=True)
        settings = {"run": "ALGO", "config": {"seed": seed, "lr": 0.1, "gamma": 0.9} | config}
        (run / "settings.json").write_text(json.dumps(settings))
        rows = [
            {"training_iteration": i, "timesteps_total": x, "time_total_s": x / 50}
            | {key: final * x / 200}
            for i, x in enumerate(steps, 1)
        ]
        (run / "result.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


def test_the_interquartile_mean_drops_a_quarter_on_each_side():
    assert interquartile_mean(np.array([1000, 1, 2, 3, 4, 5, 6, -1000.0])) == 3.5
    assert interquartile_mean(np.array([1, 2, 9.0])) == 4


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    intervals = map(interval, np.random.default_rng(0).normal(size=(200, 20)))
    assert 0.88 <= np.mean([low < 0 < high for low, high in intervals]) <= 0.99


@pytest.mark.parametrize(("count", "chance"), [(1, 1), (3, 2 / 20), (4, 2 / 70), (5, 2 / 252)])
def test_groups_that_do_not_overlap_have_the_chance_of_two_dealings(count, chance):
    assert chance_of_lead(np.arange(count) + 99.0, np.arange(count)) == pytest.approx(chance)


def test_groups_are_compared_at_the_steps_that_all_runs_reached(tmp_path, capsys):
    low = group(tmp_path / "low", [1, 2, 3, 4, 50], steps=(150, 800))
    high = group(tmp_path / "high", [60, 70, 80, 90, 100], lr=0.5)
    first, second = comparison([low, high])
    assert (first["folder"], first["steps"], first["iqm"], second["iqm"]) == (high, 200, 80, 3)
    assert (first["seconds"], first["best_run"].name) == (4, "seed-4")
    assert [first["settings"], second["settings"]] == [{"lr": "0.5"}, {"lr": "0.1"}]
    assert 60 <= first["interval"][0] < 80 < first["interval"][1] <= 100
    compare([low, high])
    assert f"{high} is better than {low}" in capsys.readouterr().out
    compare([low, high], json=True)
    assert [json.loads(x)["iqm"] for x in capsys.readouterr().out.splitlines()] == [80, 3]


@pytest.mark.parametrize(
    ("ours", "theirs", "advice"),
    [([9], [1], True), ([7, 8, 9], [1, 2, 3], True), ([1, 4, 5, 8, 9], [2, 3, 4, 6, 7], False)],
)
def test_it_says_when_the_seeds_are_too_few(ours, theirs, advice, tmp_path, capsys):
    compare([group(tmp_path / "a", ours), group(tmp_path / "b", theirs)])
    printed = capsys.readouterr().out
    assert "Too few seeds to tell" in printed
    assert ("It takes at least 4 in each" in printed) == advice


def test_a_loss_is_better_where_it_is_lower(tmp_path):
    groups = [group(tmp_path / str(x), [x], key="mean_loss") for x in (5, 2)]
    assert [entry["iqm"] for entry in comparison(groups)] == [2, 5]


def test_what_cannot_be_compared_is_named(tmp_path, capsys):
    one, late = group(tmp_path / "a", [1, 2]), group(tmp_path / "b", [1], steps=(300,), lr=1)
    with pytest.raises(rlcore.ConfigError, match="ends at 200 steps, before"):
        comparison([one, late])
    with pytest.raises(rlcore.ConfigError, match="in two of the folders"):
        comparison([one, tmp_path])
    group(tmp_path / "a" / "more", [3], gamma=0.5)
    comparison([one])
    assert "differ in gamma" in capsys.readouterr().err

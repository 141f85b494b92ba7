import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import rlcore
from rlcore_experiments.results.compare import compare, comparison
from rlcore_experiments.results.seed_statistics import (
    chance_of_lead,
    interquartile_mean,
    interval,
    verdicts,
)


def nested(key, value, beside):
    first, _, rest = key.partition("/")
    inner = beside.get(first, {}) if rest else None
    return {first: inner | nested(rest, value, inner) if rest else value}


def group(folder, finals, steps=(100, 200), key="episode_reward_mean", more=(), **config):
    """Each run rises in a straight line to its final value at 200 steps, in 4 seconds."""
    for seed, final in enumerate(finals):
        (run := folder / f"seed-{seed}").mkdir(parents=True)
        settings = {"run": "ALGO", "config": {"seed": seed, "lr": 0.1, "gamma": 0.9} | config}
        (run / "settings.json").write_text(json.dumps(settings))
        rows = [
            {"training_iteration": i, "timesteps_total": x, "time_total_s": x / 50}
            | dict(more)
            | nested(key, final * x / 200, dict(more))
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


@pytest.mark.parametrize(("groups", "seeds"), [(2, 6), (8, 7), (8, 12)])
def test_equal_groups_name_a_winner_at_most_one_time_in_twenty(groups, seeds):
    drawn = np.random.default_rng(0).normal(size=(400, groups, seeds))
    ranked = (sorted(scores, key=interquartile_mean, reverse=True) for scores in drawn)
    assert np.mean([any(x["is_behind"] for x in verdicts(each)) for each in ranked]) <= 0.05


def test_a_real_lead_among_eight_groups_is_named():
    scores = np.random.default_rng(0).normal(size=(8, 7))
    scores[0] += 5
    assert all(x["is_behind"] for x in verdicts(scores))


def test_copies_of_a_seed_count_once(tmp_path, capsys):
    groups = [group(tmp_path / "a", [9]), group(tmp_path / "b", [1])]
    for folder in groups:
        for copy in range(3):
            shutil.copytree(folder / "seed-0", folder / f"copy-{copy}")
        group(folder / "again", [9 if folder.name == "a" else 1], checkpoint_freq=5)
    first, second = comparison(groups)
    assert (first["seeds"], second["seeds"], second["is_behind"]) == (1, 1, False)
    assert capsys.readouterr().err.count("is left out: it repeats") == 8


@pytest.mark.parametrize("key", ["custom_metrics/energy_loss", "crashes", "episode_len_mean"])
def test_it_asks_which_end_of_a_metric_is_better(key, tmp_path):
    groups = [group(tmp_path / str(x), [x], key=key) for x in (5, 2)]
    with pytest.raises(rlcore.ConfigError, match="--better higher or --better lower"):
        comparison(groups, key)
    assert comparison(groups, key, "lower")[0]["iqm"] == 2
    assert comparison(groups, key, "higher")[0]["iqm"] == 5


def game(headline, shares=("a",), learners=("a",), **more):
    return more | {
        "headline": headline,
        "episode_reward_mean": 0,
        "policy_reward_mean": dict.fromkeys(shares, 0),
        "info": {"learner": {key: {} for key in learners}},
    }


@pytest.mark.parametrize(
    "result",
    [
        game("episode_len_mean"),
        game("self_play/rating", ("a", "pool"), self_play={}),
        game("policy_reward_mean/a", "ab", learners="ab"),
    ],
)
def test_runs_that_met_only_themselves_are_not_ranked(result, tmp_path):
    key = result["headline"]
    groups = [group(tmp_path / str(x), [x], key=key, more=result) for x in (5, 2)]
    with pytest.raises(rlcore.ConfigError, match="no opponent in common"):
        comparison(groups)


def test_ratings_are_refused_even_when_asked_for(tmp_path):
    with pytest.raises(rlcore.ConfigError, match="each run's own past"):
        comparison([group(tmp_path, [1], key="self_play/rating")], "rating", "higher")


@pytest.mark.parametrize(
    ("key", "result", "rival"),
    [
        ("evaluation/custom_metrics/win_mean", game("episode_len_mean"), "opponent"),
        ("policy_reward_mean/a", game("policy_reward_mean/a", "ab"), "policies/b"),
    ],
)
def test_games_are_ranked_against_an_opponent_in_common(key, result, rival, tmp_path):
    def played(score, against, length):
        more, teams = result | {"episode_len_mean": length}, nested(rival, against, {})
        return group(tmp_path / str(score), [score], key=key, more=more, multiagent=teams)

    frozen, winning = played(0.5, "random", 9), played(0.95, "random", 5)
    best, _ = comparison([frozen, winning])
    assert (best["folder"], best["metric"]) == (winning, key)
    with pytest.raises(rlcore.ConfigError, match="differ in multiagent"):
        comparison([frozen, played(0.9, "runs/weak", 5)])


@pytest.mark.parametrize(
    ("key", "setting"), [("episode_reward_mean", "env"), ("mean_loss", "input")]
)
def test_it_asks_before_it_compares_across_tasks(key, setting, tmp_path):
    groups = [group(tmp_path / x, [1], key=key, **{setting: x}) for x in "ab"]
    with pytest.raises(rlcore.ConfigError, match=f"differ in {setting}.*--metric {key}"):
        comparison(groups)
    assert len(comparison(groups, key)) == 2


@pytest.mark.parametrize(
    ("headline", "first"), [(None, "lr=5"), ("episode_len_mean", "The trials")]
)
def test_a_sweep_ranks_its_trials_only_as_compare_would(headline, first, tmp_path, capsys):
    from rlcore_experiments.tune._sweep_progress import SweepProgress

    trials = []
    for score in (2, 5):
        more = {"headline": headline, "episode_len_mean": 9 - score, "timers": {}}
        group(tmp_path / str(score), [score], more=more)
        about = {"relative_logdir": f"{score}/seed-0", "config": {"lr": score}}
        result = more | {"training_iteration": 2, "timesteps_total": 200, "time_total_s": 4}
        result |= {"timesteps_this_iter": 100, "time_this_iter_s": 2}
        result |= {"evaluation": {}, "num_worker_restarts": 0}
        trials.append(SimpleNamespace(**about, last_result=result, status="TERMINATED"))
    SweepProgress("", tmp_path, ["lr"], None).conclude(trials)
    assert capsys.readouterr().out.startswith(first)

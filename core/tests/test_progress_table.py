"""progress.csv when results keep bringing new names."""

import csv

import rlcore
from rlcore._format import logs
from rlcore.api import TrackerContext
from rlcore.testing import REFERENCE, MatchEnv


def opened(folder, iteration=0):
    context = TrackerContext("key", "name", {}, None, folder, iteration, 0)
    return logs.JsonLines(context), logs.Table(context)


def write(trackers, iterations, name=lambda i: f"m{i}"):
    for i in iterations:
        for tracker in trackers:
            tracker.log([{"training_iteration": i, name(i): i}])


def rows_in(folder):
    with (folder / "progress.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def is_whole(rows, count):
    return [row[f"m{i}"] for i, row in enumerate(rows, 1)] == [str(i + 1) for i in range(count)]


def test_the_rows_written_grow_in_step_with_the_results(tmp_path, monkeypatch):
    written, line = [], logs._line
    monkeypatch.setattr(logs, "_line", lambda row: written.append(1) or line(row))
    write(trackers := opened(tmp_path), range(1, 501))
    trackers[1].close(False)
    assert len(written) < 8 * 500
    assert is_whole(rows_in(tmp_path), 500)


def test_a_table_that_is_behind_is_sound_and_a_resume_catches_up(tmp_path):
    write(opened(tmp_path), range(1, 201))
    rows = rows_in(tmp_path)
    assert 150 <= len(rows) < 200 and is_whole(rows, len(rows))
    opened(tmp_path, 200)
    assert is_whole(rows_in(tmp_path), 200)


def test_a_rare_new_name_shows_at_once(tmp_path):
    trackers = opened(tmp_path)
    for last in (1000, 2000):
        write(trackers, range(last - 999, last + 1), lambda i: f"m{i // 1000}")
        assert rows_in(tmp_path)[-1][f"m{last // 1000}"] == str(last)


def test_a_run_ends_with_every_row_and_column(tmp_path, monkeypatch):
    def name_anew(result):
        result[f"m{result['training_iteration']}"] = result["training_iteration"]

    monkeypatch.setattr(logs, "_FREE_ROWS", -100)
    config = {"env": MatchEnv, "framework": "numpy", "timesteps_per_iteration": 0}
    config["callbacks"] = {"on_train_result": name_anew}
    rlcore.run(REFERENCE, config, {"training_iteration": 3}, out=tmp_path)
    assert is_whole(rows_in(tmp_path), 3)

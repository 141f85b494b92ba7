import json
import subprocess
import sys

import numpy as np
import pytest

import rlcore
from rlcore.testing import REFERENCE
from rlcore_experiments.results.plot import learning_curves, plot


def write_run(folder, returns, run="ALGO", key="episode_reward_mean", **config):
    """Iteration i ends at 100 i steps and 2 i seconds."""
    folder.mkdir(parents=True)
    config = {"env": "Task-v0", "seed": 0, "lr": 0.1, "model": {"dim": 8}} | config
    (folder / "settings.json").write_text(json.dumps({"run": run, "stop": {}, "config": config}))
    rows = [
        {"training_iteration": i, "timesteps_total": 100 * i, "time_total_s": 2 * i, key: value}
        for i, value in enumerate(returns, 1)
    ]
    (folder / "result.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def labelled(axes):
    return {line.get_label(): line for line in axes.lines if line.get_label()[0] != "_"}


def test_the_return_is_drawn_against_steps_and_time_from_its_first_value_on(tmp_path):
    steps, seconds = learning_curves([write_run(tmp_path / "a", [None, 5, 7])]).axes
    assert labelled(steps)["ALGO"].get_xydata().tolist() == [[200, 5], [300, 7]]
    assert labelled(seconds)["ALGO"].get_xydata().tolist() == [[4, 5], [6, 7]]
    assert not steps.collections


def test_seeds_form_one_band_as_far_as_all_of_them_go(tmp_path):
    write_run(tmp_path / "a", [0, 10, 20], seed=0)
    write_run(tmp_path / "b", [10, 20, 30, 40, 50], seed=1)
    steps = learning_curves([tmp_path]).axes[0]
    x, y = labelled(steps)["ALGO (2 runs)"].get_data()
    assert (x[0], x[-1]) == (100, 300)
    np.testing.assert_allclose(y, x / 10 - 5)
    (band,) = steps.collections
    x, y = band.get_paths()[0].vertices.T
    assert set(np.round(y - x / 10, 6)) == {-10, 0}
    assert max(line.get_xdata()[-1] for line in steps.lines) == 500


def test_labels_name_the_settings_that_differ(tmp_path):
    write_run(tmp_path / "a", [1, 2], seed=1)
    write_run(tmp_path / "b", [1, 2], seed=2, model={"dim": 9})
    write_run(tmp_path / "c", [1, 2], run="OTHER", lr=0.5)
    lines = labelled(learning_curves([tmp_path]).axes[0])
    assert list(lines) == ["ALGO model.dim=8", "ALGO model.dim=9", "OTHER"]
    assert len({line.get_color() for line in lines.values()}) == 3


def test_each_environment_gets_a_row(tmp_path):
    write_run(tmp_path / "a", [1, 2])
    write_run(tmp_path / "b", [1, 2], env="Other-v1")
    titles = [axes.get_title("left") for axes in learning_curves([tmp_path]).axes]
    assert titles == ["Task-v0", "", "Other-v1", ""]


def test_a_run_that_is_named_twice_counts_once(tmp_path):
    folder = write_run(tmp_path / "a", [1, 2])
    figure = learning_curves([folder, tmp_path, folder / "result.jsonl"])
    assert list(labelled(figure.axes[0])) == ["ALGO"]


def test_a_line_that_a_crash_cut_off_is_skipped(tmp_path):
    folder = write_run(tmp_path / "a", [1, 2])
    with (folder / "result.jsonl").open("a") as file:
        file.write('{"training_iteration": 3, "timest')
    assert learning_curves([folder]).axes[0].lines[0].get_ydata().tolist() == [1, 2]


def test_another_metric_can_be_asked_for_and_a_misspelt_one_is_refused(tmp_path):
    folder = write_run(tmp_path / "a", [{"loss": 3}, {"loss": 2}], key="info")
    assert learning_curves([folder], "info.loss").axes[0].lines[0].get_ydata().tolist() == [3, 2]
    with pytest.raises(rlcore.ConfigError, match="Did you mean 'info/loss'"):
        learning_curves([folder], "info.los")
    with pytest.raises(rlcore.ConfigError, match="No episode has ended"):
        learning_curves([folder])


def test_a_run_without_episodes_shows_its_loss(tmp_path):
    folder = write_run(tmp_path / "a", [3, 2], key="mean_loss")
    assert learning_curves([folder]).axes[0].get_ylabel() == "mean loss"


def test_a_run_that_is_left_out_is_named(tmp_path, capsys):
    write_run(tmp_path / "a", [1, 2])
    empty = write_run(tmp_path / "b", [None], seed=1)
    assert list(labelled(learning_curves([tmp_path]).axes[0])) == ["ALGO"]
    assert f"{empty} is left out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folder", "out", "message"),
    [
        ("absent", "a.png", "absent is not a folder"),
        ("empty", "a.png", "no result.jsonl in"),
        ("run", "a.txt", "must end in .png"),
        ("run", "run/result.jsonl/a.png", "Cannot write"),
    ],
)
def test_mistakes_are_named_and_spare_an_earlier_picture(tmp_path, folder, out, message):
    write_run(tmp_path / "run", [1, 2])
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.png").write_text("earlier")
    with pytest.raises(rlcore.ConfigError, match=message):
        plot([tmp_path / folder], tmp_path / out)
    assert (tmp_path / "a.png").read_text() == "earlier"


def test_dollar_signs_in_settings_are_not_read_as_formulas(tmp_path):
    write_run(tmp_path / "a", [1, 2], env="$a^$", lr="$b^$")
    write_run(tmp_path / "b", [1], env="$a^$")
    plot([tmp_path], tmp_path / "new" / "a.SVG")
    assert "lr=$b^$" in (tmp_path / "new" / "a.SVG").read_text()


def test_the_command_draws_real_runs_from_their_folders_or_checkpoints(tmp_path):
    for seed in (0, 1):
        config = {"env": "CartPole-v1", "framework": "numpy", "seed": seed}
        config["timesteps_per_iteration"] = 500
        rlcore.run(REFERENCE, config, {"training_iteration": 3}, out=tmp_path / f"é {seed}")
    folders = [tmp_path / "é 0", max((tmp_path / "é 1" / "checkpoints").iterdir())]
    assert list(labelled(learning_curves(folders).axes[0])) == [f"{REFERENCE.name} (2 runs)"]
    command = [sys.executable, "-m", "rlcore", "plot", *folders, "--out", tmp_path / "a.png"]
    subprocess.run(command, check=True, timeout=120)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_listing_the_commands_does_not_import_matplotlib():
    code = "import sys, rlcore_experiments.results.plot; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_the_end_of_a_nested_key_is_enough_unless_two_keys_have_it(tmp_path):
    one = write_run(tmp_path / "a", [{"learner": {"vf_loss": 3}}], key="info")
    assert labelled(learning_curves([one], "vf_loss").axes[0])["ALGO"].get_ydata() == [3]
    with pytest.raises(rlcore.ConfigError, match="Did you mean 'vf_loss'"):
        learning_curves([one], "vf_los")
    other = write_run(tmp_path / "b", [{"vf_loss": 4}], key="custom_metrics")
    with pytest.raises(rlcore.ConfigError, match="custom_metrics/vf_loss or info/learner/vf_loss"):
        learning_curves([one, other], "vf_loss")

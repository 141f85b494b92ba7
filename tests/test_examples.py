"""The programs in examples/, shortened by their stop conditions."""

import json
import math
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from rlcore._format.checkpoint import open_checkpoint

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.ray


def tree_memory(process):
    """Resident bytes of a process and its descendants. Shared pages count once for each."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += member.memory_info().rss
    return total


def run_example(folder, script, *flags, limit_s=550):
    """Return the one trial's settings and results, and the peak memory of all its processes."""
    command = [sys.executable, EXAMPLES / script, *map(str, flags)]
    peak, deadline = 0, time.monotonic() + limit_s
    with (folder / "output.txt").open("w") as output:
        process = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        try:
            while process.poll() is None and time.monotonic() < deadline:
                peak = max(peak, tree_memory(process))
                time.sleep(0.2)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert process.wait() == 0, (folder / "output.txt").read_text()
    (trial,) = folder.glob("runs/*/trial_*")
    results = [json.loads(line) for line in (trial / "result.jsonl").read_text().splitlines()]
    return trial, json.loads((trial / "settings.json").read_text())["config"], results, peak


def saved_weights(trial):
    return open_checkpoint(trial).arrays("weights")


FRAMEWORKS = ["torch", "tf"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.slow
def test_fast_image(framework, tmp_path):
    pytest.importorskip(f"rlcore_{framework}")
    pytest.importorskip("rlcore_impala")
    flags = "--framework", framework, "--stop-timesteps", 10_000
    trial, config, results, _ = run_example(tmp_path, "fast_image.py", *flags)
    assert (config["framework"], config["train_batch_size"]) == (framework, 1000)
    assert all(result["timesteps_total"] < 10_000 for result in results[:-1])
    assert results[-1]["timesteps_total"] >= 10_000
    assert results[-1]["info"]["num_steps_trained"] >= 1000
    assert results[-1]["num_worker_restarts"] == 0
    weights = {name.rpartition("/")[2]: x for name, x in saved_weights(trial).items()}
    assert weights["bias"] > 0 and weights["unused"] == 0


def check_mobilenet(trial, results, peak):
    print(f"{peak / 1e9:.2f} GB at the peak")
    assert peak < 8e9
    learner = results[-1]["info"]["learner"]["default_policy"]
    assert math.isfinite(learner["total_loss"]) and learner["grad_gnorm"] > 0
    assert results[-1]["info"]["num_updates"] >= 4 * len(results)
    weights = saved_weights(trial)
    statistics = [
        x for name, x in weights.items() if name.endswith(("running_mean", "moving_mean"))
    ]
    assert len(statistics) == 52 and statistics[0].any()
    # MobileNetV2 without its classifier.
    trained = [
        x for k, x in weights.items() if "/cnn." in k and "_mean" not in k and "_var" not in k
    ]
    assert sum(x.size for x in trained if x.ndim) == 2_223_872


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.slow
def test_mobilenet_lstm(framework, tmp_path):
    pytest.importorskip(f"rlcore_{framework}")
    pytest.importorskip("rlcore_ppo")
    flags = ["--framework", framework, "--stop-iters", 1]
    flags += ["--image-size", 32] * (framework == "torch")
    trial, _, results, peak = run_example(tmp_path, "mobilenet_lstm.py", *flags)
    assert len(results) == 1
    check_mobilenet(trial, results, peak)


@pytest.mark.slow
@pytest.mark.timeout(1900)
def test_mobilenet_lstm_stays_under_8_gb_at_224_pixels(tmp_path):
    pytest.importorskip("rlcore_ppo")
    pytest.importorskip("rlcore_torch")
    flags = "--framework", "torch", "--stop-iters", 2
    trial, config, results, peak = run_example(tmp_path, "mobilenet_lstm.py", *flags, limit_s=1800)
    assert config["model"]["custom_model_config"]["cnn_shape"] == [3, 224, 224]
    check_mobilenet(trial, results, peak)

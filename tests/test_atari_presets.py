"""Every `atari` preset shows its network the ball, and PPO's learns Pong."""

import subprocess
import sys

import numpy as np
import pytest

import rlcore
from rlcore.api import read_preset

pytest.importorskip("ale_py")
PONG = {"env": "ALE/Pong-v5", "env_config": {"repeat_action_probability": 0}, "seed": 0}


@pytest.mark.parametrize("algorithm", ["DQN", "APEX", "PPO", "IMPALA", "APPO"])
def test_it_trains_on_small_frames_without_their_background(algorithm):
    config = read_preset(algorithm, "atari").config | PONG
    config |= {"framework": "torch", "num_workers": 0, "timesteps_per_iteration": 600}
    if "learning_starts" in config:
        config["learning_starts"] = 400
    with rlcore.build(algorithm, config) as trainer:
        info = trainer.train()["info"]
        frames = trainer.workers.sample()[0]["obs"]
        background = trainer.get_policy().get_weights()["filter/obs/mean"]
    assert np.isfinite(info["learner"]["default_policy"]["total_loss"])
    assert (frames.shape[2:], frames.dtype) == ((4, 42, 42), np.uint8)
    assert np.median(background) == pytest.approx(np.median(frames) / 255, abs=0.01)


def test_the_commands_free_their_games(tmp_path):
    """ale-py prints a page of warnings at exit if a reference cycle keeps one alive."""
    train = "train PPO --env ALE/Pong-v5 --preset atari --stop training_iteration=1 --out run"
    short = " --set env_config.max_episode_steps=20 --set timesteps_per_iteration=1"
    for command in (train + short, "evaluate run --episodes 1 --video pong.gif"):
        words = [sys.executable, "-m", "rlcore", *command.split()]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert "leaked" not in done.stderr


@pytest.mark.learning
def test_ppo_wins_points_at_pong():
    """Random play scores -20."""
    config = read_preset("PPO", "atari").config | PONG | {"framework": "torch"}
    results = rlcore.run("PPO", config, {"episode_reward_mean": -15, "timesteps_total": 300_000})
    assert results[-1]["episode_reward_mean"] >= -15

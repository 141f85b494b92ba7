"""The presets reach their bars. `--basetemp DIR` keeps the run folders, for `rlcore plot`."""

import pytest

import rlcore
from rlcore.api import read_preset, resolve_settings
from rlcore_ppo import PPO

BARS = {"cartpole": (475, 100_000), "pendulum": (-200, 200_000), "lunarlander": (200, 1_000_000)}


@pytest.mark.parametrize("name", BARS)
def test_a_preset_is_valid_and_stops_at_its_bar(name):
    preset = read_preset(PPO, name)
    assert resolve_settings(PPO.settings, preset.config).env.lower().startswith(name)
    assert (preset.stop["episode_reward_mean"], preset.stop["timesteps_total"]) == BARS[name]


@pytest.mark.learning
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", BARS)
def test_a_preset_reaches_its_bar_on_four_of_five_seeds(name, tmp_path):
    if name == "lunarlander":
        pytest.importorskip("Box2D")
    preset, (bar, budget) = read_preset(PPO, name), BARS[name]
    reached = []
    for seed in range(5):
        config = preset.config | {"seed": seed}
        last = rlcore.run("PPO", config, preset.stop, out=tmp_path / f"{name}-{seed}")[-1]
        mean, steps = last["episode_reward_mean"], last["timesteps_total"]
        print(f"{name}, seed {seed}: {mean:.1f} after {steps:,} steps")
        reached.append(mean >= bar and steps <= budget and last["episodes_in_window"] == 100)
    assert sum(reached) >= 4, reached

"""`rlcore evaluate --video`, with each film decoded again."""

import sys

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore._cli.evaluate import evaluate
from rlcore.testing import REFERENCE, MatchEnv, PixelEnv, RandomEnv


class Lamp(gymnasium.Env):
    """Its red shows the step, and its green the last action."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)
    open_count = 0

    def __init__(self, render_mode=None, grows=False):
        self.render_mode, self.grows = render_mode, grows
        Lamp.open_count += 1

    def reset(self, seed=None, options=None):
        self.steps = self.action = 0
        return np.zeros(1), {}

    def step(self, action):
        self.steps, self.action = self.steps + 1, action
        return np.array([self.steps]), 0.0, self.steps == 5, False, {}

    def render(self):
        if self.render_mode == "rgb_array":
            shape = (301, 263 + self.grows * self.steps, 3)
            return np.full(shape, (50 * self.steps, 200 * self.action, 0), np.uint8)
        return None

    def close(self):
        Lamp.open_count -= 1


class LampByConfig(Lamp):
    def __init__(self, config):
        super().__init__(**config)


class AlwaysLit(Lamp):
    def __init__(self):
        super().__init__("rgb_array")


def lamps(config):
    return gymnasium.vector.SyncVectorEnv([lambda: Lamp(**config)] * 2)


def saved(folder, env, **config):
    rlcore.register_algorithm(REFERENCE)
    if not isinstance(env, str):
        rlcore.register_env("filmed", env)
    config |= {"env": env if isinstance(env, str) else "filmed", "framework": "numpy", "seed": 0}
    with rlcore.build(REFERENCE, config) as trainer:
        return trainer.save(folder / "checkpoint")


def filmed(checkpoint, file, **options):
    evaluate(checkpoint, episodes=1, video=file, **options)
    reader = imageio_ffmpeg.read_frames(file, output_params=["-fps_mode", "passthrough"])
    about = next(reader)
    frames = [np.frombuffer(x, np.uint8).reshape(*about["size"][::-1], 3) for x in reader]
    return np.array(frames), about["fps"]


@pytest.mark.parametrize("name", ["a b.MP4", "new/é.gif"])
@pytest.mark.parametrize("env", [Lamp, LampByConfig, AlwaysLit, lamps])
def test_the_film_shows_each_step_of_the_policys_episode(tmp_path, env, name):
    checkpoint = saved(tmp_path, env)
    policy = rlcore.load_policy(checkpoint)
    actions = [0] + [policy.compute_action([step]) for step in range(5)]
    frames, rate = filmed(checkpoint, tmp_path / name)
    expected = [(50 * step, 200 * action, 0) for step, action in enumerate(actions)]
    np.testing.assert_allclose(frames[:, 100, 100], expected, atol=8)
    assert rate == 10
    assert Lamp.open_count == 0


def test_exploring_follows_the_seed(tmp_path):
    checkpoint = saved(tmp_path, Lamp, model={"use_lstm": True, "lstm_use_prev_action": True})
    a, b, c = (filmed(checkpoint, tmp_path / "a.gif", seed=s, explore=True)[0] for s in (1, 1, 2))
    assert (a == b).all() and (a != c).any()


def test_cartpole_is_drawn(tmp_path):
    checkpoint = saved(tmp_path, "CartPole-v1", evaluation_max_episode_steps=4)
    frames, rate = filmed(checkpoint, tmp_path / "a.mp4")
    assert (frames.shape, rate) == ((5, 400, 600, 3), 50)
    assert 0.005 < (frames[0] < 200).mean() < 0.1


@pytest.mark.parametrize(("channels", "first"), [(3, False), (1, True)])
def test_without_rendering_the_policys_image_is_filmed(tmp_path, channels, first):
    options = {"size": 4, "channels": channels, "channels_first": first}
    frames, _ = filmed(saved(tmp_path, PixelEnv, env_config=options), tmp_path / "a.gif", seed=3)
    obs = PixelEnv(4).reset(seed=3)[0]
    assert frames.shape == (2, 256, 256, 3)
    np.testing.assert_allclose(frames[0, 32::64, 32::64], obs, atol=4)


@pytest.mark.parametrize(
    ("env", "options", "error", "message"),
    [
        (MatchEnv, {}, rlcore.ConfigError, "nothing to film"),
        (Lamp, {"grows": True}, rlcore.EnvError, "changed from shape"),
    ],
)
def test_a_failure_keeps_the_earlier_film(tmp_path, env, options, error, message):
    checkpoint, file = saved(tmp_path, env, env_config=options), tmp_path / "a.mp4"
    file.write_bytes(b"earlier")
    with pytest.raises(error, match=message):
        evaluate(checkpoint, video=file)
    assert file.read_bytes() == b"earlier"
    assert sorted(x.name for x in tmp_path.iterdir()) == ["a.mp4", "checkpoint"]
    assert Lamp.open_count == 0


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(rlcore.ConfigError, match=r"\.mp4 or \.gif"):
        evaluate(saved(tmp_path, RandomEnv), video=tmp_path / "a.avi")


def test_an_environment_that_lacks_its_package_to_render_says_so(tmp_path, monkeypatch):
    checkpoint = saved(tmp_path, "CartPole-v1")
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(rlcore.ConfigError, match=r"cannot render: pygame"):
        evaluate(checkpoint, video=tmp_path / "a.mp4")

"""Masks that come beside the observation, in an exported file and in a film."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore._cli.evaluate import evaluate
from rlcore.testing import REFERENCE, RandomEnv
from rlcore_deploy.export import export


class Doors(gymnasium.Env):
    """Two of four doors are open. The observation is the first one's number."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first = self.np_random.integers(4)
        return np.float32([self.first]), {}

    def step(self, action):
        assert self.action_masks()[action], "That door is shut."
        return self.reset()[0], 1.0, False, bool(self.np_random.random() < 0.1), {}

    def action_masks(self):
        return np.roll([True, True, False, False], self.first)

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def build(env):
    rlcore.register_algorithm(REFERENCE)
    return rlcore.build(REFERENCE, {"framework": "numpy", "seed": 0}, env)


@pytest.fixture
def saved(tmp_path):
    rlcore.register_env("shut doors", Doors)
    with build("shut doors") as trainer:
        trainer.train()
        return trainer.save(tmp_path / "doors")


def test_an_exported_policy_takes_an_optional_mask_unless_its_run_met_none(saved, tmp_path, capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    export(saved, tmp_path / "a.onnx")
    assert "action_mask: int8[batch_or_1, 4], optional" in capsys.readouterr().out
    session, obs = onnxruntime.InferenceSession(tmp_path / "a.onnx"), np.zeros((4, 1), "f")
    (free,) = session.run(None, {"obs": obs})
    np.testing.assert_array_equal(free, rlcore.load_policy(saved).compute_actions(obs))
    (masked,) = session.run(None, {"obs": obs, "action_mask": np.eye(4, dtype=np.int8)})
    assert masked.tolist() == [0, 1, 2, 3]
    with build(RandomEnv) as trainer:
        trainer.train()
        export(trainer.save(tmp_path / "plain"), tmp_path / "b.onnx")
    assert "action_mask" not in capsys.readouterr().out


def test_a_film_obeys_the_masks(saved, tmp_path):
    evaluate(saved, episodes=20, seed=0, video=tmp_path / "doors.gif", explore=True)
    assert (tmp_path / "doors.gif").stat().st_size

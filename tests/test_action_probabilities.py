"""A policy rates any action, alike in Python and in ONNX."""

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore.testing import RandomEnv
from rlcore_deploy.export import export

onnxruntime = pytest.importorskip("onnxruntime")

BOX, CHOICE = spaces.Box(0, 10, (2,)), spaces.Discrete(3, start=4)
NEST = spaces.Dict(a=BOX, b=spaces.MultiBinary(2), c=CHOICE)


@pytest.mark.parametrize(
    ("name", "actions"),
    [("PPO", CHOICE), ("PPO", BOX), ("PPO", NEST), ("DQN", CHOICE), ("SAC", BOX), ("TD3", BOX)],
)
def test_onnx_gives_pythons_log_probabilities(name, actions, tmp_path):
    config = {"framework": "numpy", "seed": 0, "env_config": {"action_space": actions}}
    config |= {"model": {"fcnet_hiddens": [8]}}
    if name in ("DQN", "TD3"):
        past_the_start = {"DQN": {"initial_epsilon": 0.3}, "TD3": {"random_timesteps": 0}}
        config["exploration_config"] = past_the_start[name]
    with rlcore.build(name, config, RandomEnv) as trainer:
        trainer.save(tmp_path / "run")
    export(tmp_path / "run", tmp_path / "policy.onnx", probabilities=True)
    actions.seed(0)
    obs = np.random.default_rng(0).uniform(-1, 1, (50, 3)).astype(np.float32)
    given = [actions.sample() for _ in obs]
    inputs = {f"rated_action/{k}": np.array([x[k] for x in given]) for k in NEST if actions is NEST}
    inputs = inputs or {"rated_action": np.array(given)}
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (found,) = session.run(["action_logp"], inputs | {"obs": obs})

    policy = rlcore.load_policy(tmp_path / "run")
    np.testing.assert_allclose(found, policy.compute_log_likelihoods(given, obs), 1e-3, 1e-4)
    if actions is CHOICE:
        each = policy.compute_log_likelihoods([4, 5, 6], obs[[0, 0, 0]])
        assert np.exp(each).sum() == pytest.approx(1, abs=1e-5)

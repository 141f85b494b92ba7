"""ONNX Runtime against `load_policy`."""

import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore._plugins import host
from rlcore.api import Gaussian, numpy_ops
from rlcore.testing import REFERENCE, MaskedEnv, RandomEnv, first_batches
from rlcore.testing._conformance import _CASES
from rlcore_deploy.export import export
from rlcore_deploy.onnx_ops import OnnxOps

onnxruntime = pytest.importorskip("onnxruntime")

MIXED_OBSERVATIONS = spaces.Dict(
    {
        "where": spaces.Box(-5, 20, (2, 3), np.float64),
        "more": spaces.Tuple(
            [
                spaces.Discrete(4, start=-2),
                spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-1, 5]]),
                spaces.MultiBinary(3),
                spaces.Box(0, 9, (), np.int32),
            ]
        ),
    }
)
MIXED_ACTIONS = spaces.Dict(
    {
        "a": spaces.Box(np.float32([[0, -np.inf]]), np.float32([[5, np.inf]])),
        "b": spaces.MultiBinary(2),
        "c": spaces.Tuple([spaces.Discrete(3, start=7), spaces.Box(-3, 4, (2,), np.int32)]),
        "d": spaces.MultiDiscrete([2, 4], np.int32, start=[-1, 3]),
        "e": spaces.Box(-0.1, 0.3, (), np.float64),
    }
)
LSTM = {"use_lstm": True, "lstm_cell_size": 8}
PREVIOUS = LSTM | {"lstm_use_prev_action": True, "lstm_use_prev_reward": True}


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def saved(folder, observations=None, actions=None, algorithm=REFERENCE, **config):
    """Train a little, and then shake the weights, so that the actions differ from row to row."""
    rlcore.register_algorithm(algorithm)
    small = {"num_envs_per_worker": 2, "train_batch_size": 32, "timesteps_per_iteration": 1}
    env_config = {"observation_space": observations, "action_space": actions or spaces.Discrete(5)}
    config = {"env": RandomEnv, "env_config": env_config, "framework": "numpy", "seed": 0} | config
    with rlcore.build(algorithm, small | config) as trainer:
        trainer.train()
        policy, rng = trainer.get_policy(), np.random.default_rng(0)
        weights = policy.get_weights()
        for name, x in weights.items():
            if name.startswith("policy/"):
                x += rng.normal(0, 0.3 if "/head/" in name else 0.02, x.shape)
        policy.set_weights(weights)
        # No action may win everywhere, so the outputs are centred.
        (batch,) = first_batches(algorithm, small | config)
        bias = weights["policy/head/policy/b"]
        bias -= policy.evaluate_batch(batch)["policy"].mean(axis=(0, 1))[: len(bias)]
        policy.set_weights(weights)
        return trainer.save(folder / "checkpoint")


def exported(checkpoint, folder):
    export(checkpoint, folder / "policy.onnx")
    return onnxruntime.InferenceSession(folder / "policy.onnx")


def named(prefix, nest):
    """A nest of arrays under the names that the manual gives."""
    if not isinstance(nest, dict | tuple):
        return {prefix: nest}
    items = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return {k: x for key, item in items for k, x in named(f"{prefix}/{key}", item).items()}


def run(session, inputs):
    feed = {k: x.astype("f") if x.dtype.kind == "f" else x for k, x in inputs.items()}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def draw(space, count, seed):
    space.seed(seed)
    nests = [space.sample() for _ in range(count)]

    def stacked(items):
        if isinstance(items[0], dict):
            return {key: stacked([item[key] for item in items]) for key in items[0]}
        if isinstance(items[0], tuple):
            return tuple(stacked(column) for column in zip(*items, strict=True))
        return np.stack(items)

    return stacked(nests)


def assert_same(found, expected, tolerance=1e-4):
    assert found.keys() == expected.keys()
    for name, x in expected.items():
        assert (found[name].dtype, found[name].shape) == (x.dtype, x.shape), name
        np.testing.assert_allclose(found[name], x, tolerance, tolerance, err_msg=name)


def check_actions(checkpoint, folder, tolerance=1e-4):
    """1,000 observations in batches of three sizes. Each side carries its own state along."""
    session, policy = exported(checkpoint, folder), rlcore.load_policy(checkpoint)
    model, initial = policy.settings.model, policy.get_initial_state()
    for width, steps in ((1, 4), (12, 3), (240, 4)):
        state = [np.stack([x] * width) for x in initial]
        # What a env held before its episode started must not matter.
        carried = {f"state_in/{i}": x + 1 for i, x in enumerate(state)}
        for step in range(steps):
            obs = draw(policy.observation_space, width, seed=width + step)
            action = draw(policy.action_space, width, seed=step)
            reward = np.random.default_rng(step).normal(0, 2, width)
            inputs = named("obs", obs) | carried
            if initial:
                inputs["episode_start"] = np.full(width, step == 0)
            if model.lstm_use_prev_action:
                inputs |= named("prev_action", action)
            if model.lstm_use_prev_reward:
                inputs["prev_reward"] = reward
            found = run(session, inputs)
            previous = (action, reward) if step else ()
            actions, state, _ = policy.compute_actions(obs, state, *previous)
            after = {f"state_out/{i}": x for i, x in enumerate(state)}
            assert_same(found, named("action", actions) | after, tolerance)
            carried = {key.replace("_out", "_in"): found[key] for key in after}
    for name, x in named("action", actions).items():
        assert not x.size or len(np.unique(x, axis=0)) > 1, f"{name} never varies"


@pytest.mark.parametrize("model", [{}, LSTM], ids=["mlp", "lstm"])
def test_dense_policies_act_alike_from_every_backend(tmp_path, backend, model):
    check_actions(saved(tmp_path, framework=backend, model=model), tmp_path)


def test_an_empty_part_of_the_action_is_exported_and_taken_as_a_previous_one(tmp_path):
    actions = spaces.Tuple([spaces.Box(-1, 1, (3, 0)), spaces.Box(-1, 1, (2,))])
    check_actions(saved(tmp_path, actions=actions, model=PREVIOUS), tmp_path)


@pytest.mark.parametrize("model", [{}, PREVIOUS], ids=["alone", "lstm"])
def test_convolutional_policies_act_alike_from_every_backend(tmp_path, backend, model):
    check_actions(saved(tmp_path, pixels(24, 20, 3), framework=backend, model=model), tmp_path)


def test_padded_convolutions_beside_a_vector(tmp_path, backend):
    observations = spaces.Tuple([pixels(2, 12, 11), spaces.Box(-1, 1, (2,))])
    model = {"conv_filters": [[4, [5, 4], 2], [8, [6, 6], 1]]}
    check_actions(saved(tmp_path, observations, framework=backend, model=model), tmp_path)


@pytest.mark.parametrize(
    "config",
    [
        {"observation_filter": "MeanStdFilter", "model": {"fcnet_activation": "elu"}},
        {"normalize_actions": False, "model": {"fcnet_activation": "swish", "free_log_std": False}},
        {"model": PREVIOUS, "clip_rewards": True},
        {"model": PREVIOUS | {"vf_share_layers": False}, "clip_rewards": 0.5},
    ],
)
def test_nested_spaces_are_encoded_and_decoded_inside(tmp_path, config):
    check_actions(saved(tmp_path, MIXED_OBSERVATIONS, MIXED_ACTIONS, **config), tmp_path)


@pytest.mark.parametrize(
    ("observations", "model"),
    [
        (pixels(10, 14, 3), {"grayscale": True, "zero_mean": True, "dim": 6}),
        (pixels(6, 5, 3), {"channel_major": True}),
        (pixels(3, 6, 6), {"grayscale": True}),
        (pixels(12, 9), {"dim": 5}),
        (pixels(2, 9, 9, 3), {"dim": 4}),
        (pixels(2, 9, 9, 3), {"dim": 4, "grayscale": True}),
        (spaces.Box(-2, 3, (9, 12, 3)), {"dim": 7, "grayscale": True}),
    ],
)
def test_the_image_options_are_inside(tmp_path, observations, model):
    checkpoint = saved(tmp_path, observations, spaces.Box(-9, 9, (2,)), model=model)
    # A pixel that falls halfway between two bytes may be rounded either way.
    check_actions(checkpoint, tmp_path, 0.05 if observations.dtype == np.uint8 else 1e-4)


def test_the_action_mask_is_obeyed(tmp_path):
    checkpoint = saved(tmp_path, env=MaskedEnv, env_config={}, observation_filter="MeanStdFilter")
    env = MaskedEnv()
    each = [env.reset(seed=seed)[0] for seed in range(1000)]
    obs = {key: np.stack([one[key] for one in each]) for key in each[0]}
    found = run(exported(checkpoint, tmp_path), named("obs", obs))
    assert obs["action_mask"][np.arange(1000), found["action"]].all()
    assert_same(found, {"action": rlcore.load_policy(checkpoint).compute_actions(obs)})


def test_an_algorithms_own_distribution_is_exported(tmp_path):
    def squashed(ops, spaces, outputs):
        mean, log_std = ops.split(outputs["policy"], [2, 2])
        return Gaussian(ops, 0.5 * ops.tanh(mean) - 0.25, log_std)

    algorithm = REFERENCE.with_updates(name="SQUASHED", distribution=squashed)
    check_actions(saved(tmp_path, None, spaces.Box(0, 8, (2,)), algorithm), tmp_path)


@pytest.mark.parametrize(
    "name", ["IMPALA", "PPO", "DQN", "R2D2", "PQN", "SAC", "DQN rainbow", "R2D2 rainbow"]
)
def test_the_installed_algorithms_export(tmp_path, name):
    name, *preset = name.split()
    if not host.find("algorithm", name):
        pytest.skip(f"{name} is not installed")
    config = {"env": RandomEnv, "framework": "numpy", "seed": 0}
    config |= {"num_atoms": 11, "noisy": True} if preset else {}
    config |= {"model": {"fcnet_init": "orthogonal"}} if name == "SAC" else {}  # No biases to win.
    with rlcore.build(name, config) as trainer:
        if preset:  # At first all actions are about as good, and the same one wins.
            weights = trainer.get_policy().get_weights()
            trainer.get_policy().set_weights(
                {k: 10 * x if k.endswith("/w") else x for k, x in weights.items()}
            )
        checkpoint = trainer.save(tmp_path / "checkpoint")
    check_actions(checkpoint, tmp_path)


@pytest.mark.parametrize("name", _CASES)
def test_each_op_gives_numpys_values(name):
    ops = OnnxOps()
    a, b = np.random.default_rng(0).standard_normal((2, 2, 3, 4), np.float32)
    result = _CASES[name](ops, ops.symbol(a), ops.symbol(b))
    session = onnxruntime.InferenceSession(ops.model(name, {"y": result}).SerializeToString())
    assert_same(run(session, {}), {"y": _CASES[name](numpy_ops, a, b)})


def command(*arguments):
    program = """
import atexit, sys, rlcore, rlcore.testing
rlcore.register_algorithm(rlcore.testing.REFERENCE)
atexit.register(lambda: print(sorted({"torch", "tensorflow", "jax", "ray"} & set(sys.modules))))
from rlcore._cli.main import main
main()
"""
    call = [sys.executable, "-c", program, "export", *map(str, arguments)]
    return subprocess.run(call, capture_output=True, text=True, timeout=120)


def test_the_command_exports_convolutions_without_importing_a_framework(tmp_path, framework):
    out = tmp_path / "new folder" / "é.ONNX"
    done = command(saved(tmp_path, pixels(12, 12, 3), framework=framework), "--out", out)
    assert done.returncode == 0, done.stderr
    assert "obs: uint8[batch, 12, 12, 3]" in done.stdout
    assert done.stdout.splitlines()[-1] == "[]"
    assert [file.name for file in out.parent.iterdir()] == [out.name]


def test_a_setting_that_the_file_cannot_hold_is_refused(tmp_path):
    for given in ("wrappers=gymnasium.wrappers:ClipAction", "framework=numpy"):
        with pytest.raises(rlcore.ConfigError, match="would change nothing"):
            export(saved(tmp_path), tmp_path / "a.onnx", [given])


def test_the_critic_stays_out_of_the_file(tmp_path):
    exported(saved(tmp_path), tmp_path)
    written = (tmp_path / "policy.onnx").read_bytes()
    assert b"policy/main/fc0/w" in written and b"critic" not in written


def test_a_custom_model_is_refused_before_its_code_is_needed(tmp_path):
    manifest = tmp_path / "checkpoint" / "checkpoint.json"
    saved(tmp_path)
    text = manifest.read_text().replace('"custom_model": null', '"custom_model": "mine:Model"')
    manifest.write_text(text)
    with pytest.raises(rlcore.ConfigError, match=r"custom model.*load_policy"):
        export(manifest.parent, tmp_path / "policy.onnx")


def test_a_policy_that_acts_in_its_own_python_is_refused(tmp_path, monkeypatch):
    class Cautious(rlcore.api.Policy):
        def act(self, columns, state, explore, extras):
            return super().act(columns, state, False, extras)

    monkeypatch.setattr(host, "_registered", dict(host._registered))
    rlcore.register_algorithm(REFERENCE.with_updates(name="CAUTIOUS", policy=Cautious))
    with rlcore.build("CAUTIOUS", {"framework": "numpy"}, "CartPole-v1") as trainer:
        trainer.save(tmp_path / "saved")
    with pytest.raises(rlcore.ConfigError, match="Cautious.act is Python"):
        export(tmp_path / "saved", tmp_path / "policy.onnx")


@pytest.mark.parametrize(
    ("out", "message"),
    [("checkpoint/checkpoint.json", "must end in .onnx"), ("a.onnx", "folder"), ("b/c.onnx", "")],
)
def test_a_bad_destination_is_refused(tmp_path, out, message):
    checkpoint = saved(tmp_path)
    (tmp_path / "a.onnx").mkdir()
    (tmp_path / "b").touch()
    with pytest.raises(rlcore.ConfigError, match=f"Cannot write .*{message}"):
        export(checkpoint, tmp_path / out)
    rlcore.load_policy(checkpoint)

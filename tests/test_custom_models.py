"""Users' own models, on every framework and under every installed algorithm."""

import importlib
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore._plugins import host
from rlcore.testing import RandomEnv, check_single_actions, installed_backends

TORCH = """
import torch
from torch import nn

class Features(nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, width=8):
        super().__init__()
        self.hidden = nn.Linear(obs_space.shape[0], width)
        self.norm = nn.BatchNorm1d(width)
        self.frozen = nn.Linear(width, width).requires_grad_(False)
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, obs):
        return self.frozen(self.norm(self.hidden(obs))).tanh()

class Pair(nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, extra=0):
        super().__init__()
        self.both = nn.Linear(obs_space.shape[0], num_outputs + extra + 1)

    def forward(self, obs):
        both = self.both(obs)
        return both[:, :-1], both[:, -1]

class Memory(nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, kept=4):
        super().__init__()
        self.cell, self.kept = nn.GRUCell(obs_space.shape[0], 4), kept

    def initial_state(self):
        return [torch.zeros(4)]

    def forward(self, obs, state):
        features = self.cell(obs, state[0])
        return features, [features[:, : self.kept]]
"""
KERAS = """
import keras

class Features(keras.Model):
    def __init__(self, obs_space, action_space, num_outputs, width=8):
        super().__init__()
        self.hidden = keras.layers.Dense(width)
        self.norm = keras.layers.BatchNormalization()
        self.frozen = keras.layers.Dense(width, "tanh", trainable=False)
        self.unused = self.add_weight(shape=(2,), initializer="ones")

    def call(self, obs):
        return self.frozen(self.norm(self.hidden(obs)))

class Pair(keras.Model):
    def __init__(self, obs_space, action_space, num_outputs, extra=0):
        super().__init__()
        self.both = keras.layers.Dense(num_outputs + extra + 1)

    def call(self, obs):
        both = self.both(obs)
        return both[:, :-1], both[:, -1]

class Memory(keras.Model):
    def __init__(self, obs_space, action_space, num_outputs, kept=4):
        super().__init__()
        self.cell, self.kept = keras.layers.GRUCell(4), kept

    def initial_state(self):
        return [keras.ops.zeros(4)]

    def call(self, obs, state):
        features, _ = self.cell(obs, state)
        return features, [features[:, : self.kept]]
"""
FLAX = """
import jax.numpy as jnp
from flax import nnx

class Features(nnx.Module):
    def __init__(self, obs_space, action_space, num_outputs, width=8, *, rngs):
        self.hidden = nnx.Linear(obs_space.shape[0], width, rngs=rngs)
        self.norm = nnx.BatchNorm(width, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)
        self.frozen = nnx.Variable(jnp.eye(width))
        self.unused = nnx.Param(jnp.ones(2))

    def __call__(self, obs):
        return jnp.tanh(self.drop(self.norm(self.hidden(obs))) @ self.frozen[...])

class Pair(nnx.Module):
    def __init__(self, obs_space, action_space, num_outputs, extra=0, *, rngs):
        self.both = nnx.Linear(obs_space.shape[0], num_outputs + extra + 1, rngs=rngs)

    def __call__(self, obs):
        both = self.both(obs)
        return both[:, :-1], both[:, -1]

class Memory(nnx.Module):
    def __init__(self, obs_space, action_space, num_outputs, kept=4, *, rngs):
        self.cell, self.kept = nnx.GRUCell(obs_space.shape[0], 4, rngs=rngs), kept

    def initial_state(self):
        return [jnp.zeros(4)]

    def __call__(self, obs, state):
        features, _ = self.cell(state[0], obs)
        return features, [features[:, : self.kept]]
"""
SOURCES = {"torch": TORCH, "tf": KERAS, "jax": FLAX}
MEAN = {"torch": "norm.running_mean", "tf": "norm.moving_mean", "jax": "norm.mean"}

SMALL = {
    "num_workers": 0,
    "num_gpus": 0,
    "num_envs_per_worker": 4,
    "rollout_fragment_length": 4,
    "train_batch_size": 16,
    "sgd_minibatch_size": 16,
    "num_sgd_iter": 1,
    "learning_starts": 32,
    "buffer_size": 1000,
    "training_intensity": 2,
    "timesteps_per_iteration": 100,
    "min_iter_time_s": 0,
}


def installed(framework):
    if framework not in installed_backends():
        pytest.skip(f"needs rlcore-{framework}")
    return framework


@pytest.fixture(params=SOURCES)
def framework(request):
    return installed(request.param)


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    """Holds the importable modules `my_torch`, `my_tf` and `my_jax`."""
    path = tmp_path_factory.mktemp("models")
    for framework, source in SOURCES.items():
        (path / f"my_{framework}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(path)
        yield path


def build(algorithm, framework, model, *, options=None, actions=None, **changes):
    if not host.find("algorithm", algorithm):
        pytest.skip(f"{algorithm} is not installed")
    config = {"framework": framework, "seed": 0, "env_config": {"action_space": actions}}
    config["model"] = {"custom_model": model, "custom_model_config": options or {}}
    if algorithm in ("BC", "MARWIL", "IQL", "TD3BC"):
        obs = np.random.default_rng(0).uniform(-1, 1, (200, 3)).astype(np.float32)
        recorded = {"obs": obs, "actions": (obs[:, 0] > 0) * 1, "episode": np.arange(200) // 10}
        recorded["rewards"] = obs[:, 1]
        config |= {"input": recorded, "num_workers": 0}
        if algorithm in ("BC", "MARWIL"):
            config["optimizer"] = {"grads_per_step": 3}
        else:
            recorded["terminated"] = np.arange(200) % 10 == 9
            recorded["actions"] = obs[:, :2] if actions else recorded["actions"]
            config |= {"timesteps_per_iteration": 1024, "estimate_interval": 0}
    else:
        known = host.resolve("algorithm", algorithm)
        known = getattr(known, "algorithm", known).default_config()
        config |= {key: value for key, value in SMALL.items() if key in known}
    return rlcore.build(algorithm, config | changes, RandomEnv)


def own_weights(policy):
    """Those of the custom model in the acting network."""
    weights = policy.get_weights()
    prefix = next(name for name in weights if "/custom/" in name).partition("/custom/")[0]
    prefix += "/custom/"
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def moved_by_training(trainer):
    before = own_weights(trainer.get_policy())
    trainer.train()
    after = own_weights(trainer.get_policy())
    return {name for name in before if not np.array_equal(before[name], after[name])}


def width_of(framework, name):
    with build("IMPALA", framework, name, options={"width": 5}) as trainer:
        return len(own_weights(trainer.get_policy())["hidden.bias"])


def test_a_model_is_named_by_its_module_and_class(framework):
    assert width_of(framework, f"my_{framework}:Features") == 5


def test_a_model_is_named_by_registering_it(framework, monkeypatch):
    monkeypatch.setattr(host, "_registered", {})
    model = importlib.import_module(f"my_{framework}").Features
    rlcore.ModelCatalog.register_custom_model("mine", model)
    assert width_of(framework, "mine") == 5
    with pytest.raises(rlcore.Error, match=r"Unknown model 'mien'.*mine"):
        width_of(framework, "mien")


def test_a_model_is_named_by_a_plugins_entry_point(framework, tmp_path, monkeypatch, request):
    (tmp_path / f"zoo_{framework}.py").write_text(
        "import rlcore\n@rlcore.hookimpl\n"
        f"def rlcore_models(): return {{'from_zoo': 'my_{framework}:Features'}}"
    )
    about = tmp_path / "zoo-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: zoo\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(f"[rlcore]\nzoo = zoo_{framework}\n")
    monkeypatch.syspath_prepend(tmp_path)
    host.installed_plugins.cache_clear()
    request.addfinalizer(host.installed_plugins.cache_clear)
    assert width_of(framework, "from_zoo") == 5


@pytest.mark.parametrize("algorithm", host.names("algorithm"))
def test_one_model_serves_every_algorithm_and_its_checkpoint(algorithm, framework, tmp_path):
    model = f"my_{framework}:Features"
    try:
        trainer = build(algorithm, framework, model)
    except rlcore.Error as error:
        if "Discrete" not in str(error):
            raise
        trainer = build(algorithm, framework, model, actions=spaces.Box(-1, 1, (2,)))
    with trainer:
        moved = moved_by_training(trainer)
        check_single_actions(trainer)
        loaded = rlcore.load_policy(trainer.save(tmp_path / "checkpoint"), trust=True)
    assert {"hidden.bias", MEAN[framework]} <= moved
    assert not [name for name in moved if name.startswith(("frozen", "unused"))]
    np.testing.assert_equal(loaded.get_weights(), trainer.get_policy().get_weights())
    obs = np.linspace(-1, 1, 30).reshape(10, 3)
    found, expected = (
        policy.compute_actions(obs, explore=False, full_fetch=True)
        for policy in (loaded, trainer.get_policy())
    )
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    ("algorithm", "model"), [*((x, "Memory") for x in ("PPO", "DQN", "SAC")), ("BC", "Pair")]
)
def test_a_pair_or_a_model_with_memory_trains(algorithm, model, framework):
    actions = spaces.Box(-1, 1, (2,)) if algorithm == "SAC" else None
    with build(algorithm, framework, f"my_{framework}:{model}", actions=actions) as trainer:
        assert moved_by_training(trainer) == own_weights(trainer.get_policy()).keys()
        check_single_actions(trainer)


@pytest.mark.parametrize(
    ("algorithm", "model", "options", "message"),
    [
        ("IMPALA", "Pair", {"extra": 1}, r"returned \[\(3, 3\), \(3,\)\].*outputs \[N, 2\]"),
        ("IMPALA", "Memory", {"kept": 2}, r"\[\(3, 2\)\]; \[\(3, 4\)\] was expected"),
        ("IMPALA", "Features", {"widht": 2}, "custom_model_config.*'width'"),
        ("DQN", "Pair", {}, r"needs the heads.*Return features \[N, F\]"),
    ],
    ids=["outputs", "state", "option", "other heads"],
)
def test_a_model_that_does_not_fit_is_refused_with_what_was_expected(
    framework, algorithm, model, options, message
):
    with pytest.raises(rlcore.Error, match=message):
        build(algorithm, framework, f"my_{framework}:{model}", options=options)


def test_a_model_of_another_framework_is_refused(framework):
    other = installed("tf" if framework == "torch" else "torch")
    with pytest.raises(rlcore.Error, match=f"set framework to {other}"):
        build("IMPALA", framework, f"my_{other}:Features")
    with pytest.raises(rlcore.Error, match="numpy backend cannot run a custom model"):
        build("IMPALA", "numpy", f"my_{other}:Features")


MAIN = """
import os, sys
import gymnasium, numpy as np
import rlcore

class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door = self.np_random.integers(2)
        return np.float32([2 * self.door - 1]), {}

    def step(self, action):
        return np.float32([0]), float(action == self.door), True, False, {}

framework, mean = sys.argv[1], "policy/main/custom/" + sys.argv[2]
rlcore.ModelCatalog.register_custom_model("mine", Features)
config = {"framework": framework, "seed": 0, "num_workers": 1, "model": {"custom_model": "mine"}}
with rlcore.build("IMPALA", config | {"lr": 0.01}, Corridor) as trainer:
    assert any(trainer.train()["episode_reward_mean"] > 0.9 for _ in range(100))
    learned = trainer.get_policy().get_weights()
    trainer.workers.sync_weights()
    pid, weights = trainer.workers.foreach_worker(
        lambda worker: (os.getpid(), worker.foreach_trainable_policy(lambda p, _: p.get_weights()))
    )[-1]
assert pid != os.getpid()
assert learned[mean].any()
np.testing.assert_equal(weights, [learned])
"""


@pytest.mark.ray
def test_a_model_and_an_environment_in_main_train_on_a_worker_which_gets_the_buffers(
    framework, tmp_path
):
    (tmp_path / "train.py").write_text(SOURCES[framework] + MAIN)
    command = [sys.executable, "train.py", framework, MEAN[framework]]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr

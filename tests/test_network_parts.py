"""A stranger's network parts: the GRU of examples/, and one for each other place."""

import json
import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

import rlcore
from rlcore import api, testing
from rlcore.testing import REFERENCE, CueEnv, RandomEnv
from rlcore_deploy.export import export

EXAMPLE = Path(__file__).parents[1] / "examples" / "gru.py"
Gru = runpy.run_path(str(EXAMPLE))["Gru"]
GRU = {"memory": {"type": "gru", "size": 16}, "max_seq_len": 5}
SMALL = {"seed": 0, "num_envs_per_worker": 4, "rollout_fragment_length": 8, "train_batch_size": 32}
SMALL |= {"timesteps_per_iteration": 1, "framework": "numpy", "env": RandomEnv}


class Residual(api.Part):
    """A dense layer, and a block with layer normalisation."""

    def __init__(self, context, width=8):
        self.size = width
        self.first_layers = [api.Dense(context, "in", api.Orthogonal((context.shape[0], width)))]
        self.gain = context.weight("gain", np.ones(width))
        self.block = api.Mlp(context.at("block", (width,)), [width])

    def __call__(self, ops, weights, x):
        x = self.first_layers[0](ops, weights, x)
        centred = x - ops.sum(x, -1)[:, None] / self.size
        spread = ops.sqrt(ops.sum(centred * centred, -1)[:, None] / self.size + 1e-3)
        return x + self.block(ops, weights, centred / spread * weights[self.gain])


class Attention(api.Part):
    """Pools the rows of `obs/items`, and passes `obs/rest` on."""

    def __init__(self, context):
        self.items, width = context.shape["obs/items"]
        self.embed = api.Dense(context, "embed", api.Uniform((width, 4), 0.5))
        self.size, self.places = 4 + context.shape["obs/rest"][0], {"obs/rest": 4}

    def __call__(self, ops, weights, x):
        items = ops.reshape(x["obs/items"], (-1, x["obs/items"].shape[-1]))
        items = ops.reshape(self.embed(ops, weights, items), (-1, self.items, 4))
        shares = ops.exp(ops.log_softmax(items @ ops.transpose(items, (0, 2, 1))))
        return ops.concat([ops.sum(shares @ items, 1), x["obs/rest"]])


class Pooled(api.Part):
    """One padded convolution, summed over the image."""

    size = 4

    def __init__(self, context):
        self.w = context.weight("w", api.Orthogonal((4, 3, 3, context.shape[2]), 0.1))
        self.b = context.weight("b", np.zeros(4))

    def __call__(self, ops, weights, x):
        x = ops.conv2d(x, weights[self.w], weights[self.b], 2, (1, 1, 1, 1))
        return ops.sum(ops.sum(ops.tanh(x), 1), 1)


class Trace(api.Part):
    """An encoder with a memory of two axes that does not start at 0."""

    size, initial_state = 6, [np.ones((2, 3))]

    def __init__(self, context):
        self.gain = context.weight("gain", api.Uniform((2, 3), 1.0))

    def step(self, ops, weights, x, state):
        trace = 0.5 * state[0] + x["obs"][:, None] * weights[self.gain]
        return ops.reshape(trace, (-1, 6)), [trace]


SETS = spaces.Dict(items=spaces.Box(-1, 1, (5, 2)), rest=spaces.Box(2, 9, (3,)))
CASES = {
    "memory": (None, GRU | {"lstm_use_prev_action": True}),
    "encoder with memory": (None, {"encoder": Trace, "max_seq_len": 5}),
    "encoder and mlp": (SETS, {"encoder": Attention, "mlp": Residual}),
    "convolutions": (spaces.Box(0, 255, (3, 9, 9), np.uint8), {"convolutions": Pooled}),
    "normalised layers": (None, {"layer_norm": True}),
    "one normalised layer": (None, {"layer_norm": "last"}),
    "normalised convolutions": (spaces.Box(0, 255, (9, 9, 3), np.uint8), {"layer_norm": True}),
    "residual": (None, {"mlp": {"type": "residual", "width": 8, "blocks": 2}}),
    "grid": (spaces.Box(0, 1, (2, 8, 9), bool), {"layer_norm": True}),
}


def config_of(observations, model, **more):
    return SMALL | {"env_config": {"observation_space": observations}, "model": model} | more


@pytest.mark.parametrize(
    ("case", "asked", "wanted"),
    [
        ("normalised layers", False, []),
        ("normalised layers", "last", ["norm1"]),
        ("normalised layers", True, ["norm0", "norm1"]),
        ("normalised convolutions", "last", ["features/norm"]),
        ("normalised convolutions", True, ["conv0/norm", "conv1/norm", "features/norm"]),
    ],
)
def test_layer_norm_is_where_it_was_asked_for(case, asked, wanted):
    model = {"layer_norm": asked, "fcnet_hiddens": [4, 4]}
    with rlcore.build(REFERENCE, config_of(CASES[case][0], model)) as trainer:
        names = trainer.get_policy().get_weights()
    found = {re.search(r"(\w+/norm|norm\d)/gain", x)[1] for x in names if x.endswith("/gain")}
    assert sorted(found) == wanted


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) <= 60


def test_the_gru_learns_a_memory_task(backend):
    config = {"env": CueEnv, "framework": backend, "model": GRU}
    testing.check_learning(REFERENCE, config, 0.9, 60_000)


@pytest.mark.parametrize("case", CASES)
def test_a_part_trains_as_it_does_on_numpy(framework, case):
    testing.check_backend_parity(REFERENCE, config_of(*CASES[case]), ["numpy", framework])


@pytest.mark.parametrize("case", ["memory", "encoder with memory"])
def test_the_learner_unrolls_the_memory_as_the_worker_stepped_it(case):
    config = config_of(*CASES[case], observation_filter="NoFilter")
    (batch,) = testing.first_batches(REFERENCE, config)
    with rlcore.build(REFERENCE, config) as trainer:
        logp = trainer.get_policy().evaluate_batch(batch)["action_logp"]
    valid = batch["valid"] > 0
    assert batch["episode_start"][1:].any() and np.ptp(logp[valid]) > 1e-4
    np.testing.assert_allclose(logp[valid], batch["action_logp"][valid], atol=1e-6)


def test_the_gru_resumes_on_another_backend_and_acts_without_one(backend, tmp_path):
    rlcore.register_algorithm(REFERENCE)
    with rlcore.build(REFERENCE, config_of(None, GRU, framework=backend)) as trainer:
        trainer.train()
        path, weights = trainer.save(tmp_path), trainer.get_policy().get_weights()
    other = "torch" if backend == "numpy" else "numpy"
    with rlcore.restore(path, {"framework": other}) as trainer:
        np.testing.assert_equal(trainer.get_policy().get_weights(), weights)
        trainer.train()
        name = "policy/main/gru/recurrent/w"
        assert (trainer.get_policy().get_weights()[name] != weights[name]).any()
    policy = pickle.loads(pickle.dumps(rlcore.load_policy(path)))
    _, (state,), _ = policy.compute_single_action([0.5, 0, 0], policy.get_initial_state())
    assert state.shape == (16,) and state.any()
    assert "backend" not in vars(policy.architecture)


@pytest.mark.ray
def test_a_scripts_part_reaches_a_remote_worker():
    with rlcore.build(REFERENCE, config_of(None, GRU, num_workers=1)) as trainer:
        result = trainer.train()
    assert result["info"]["num_steps_trained"] and not result["num_worker_restarts"]


def check_export(algorithm, config, folder):
    """ONNX Runtime and the loaded policy, each with its own state, over a few steps."""
    rlcore.register_algorithm(algorithm)
    config["env_config"]["action_space"] = spaces.Box(-1, 1, (2,))
    with rlcore.build(algorithm, config) as trainer:
        trainer.train()
        export(trainer.save(folder / "saved"), folder / "policy.onnx")
    policy = rlcore.load_policy(folder / "saved")
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    state = [np.stack([x] * 3) for x in policy.get_initial_state()]
    carried, space = [x + 1 for x in state], batch_space(policy.observation_space, 3)
    space.seed(0)
    for step in range(4):
        obs = space.sample()
        feed = {f"obs/{k}": x for k, x in obs.items()} if isinstance(obs, dict) else {"obs": obs}
        if state:
            feed |= {"state_in/0": carried[0], "episode_start": [step == 0] * 3}
        found, *carried = session.run(None, feed)
        expected, state, _ = policy.compute_actions(obs, state)
        assert np.ptp(expected[:, 0]) > 1e-4
        for mine, theirs in zip([found, *carried], [expected, *state], strict=True):
            np.testing.assert_allclose(mine, theirs, atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_a_part_exports(backend, case, tmp_path):
    observations, model = (None, GRU) if case == "memory" else CASES[case]
    check_export(REFERENCE, config_of(observations, model, framework=backend), tmp_path)


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_parts_serve_the_algorithms_with_replay(name):
    pytest.importorskip("rlcore_apex" if name == "DQN" else "rlcore_sac")
    actions = spaces.Box(-1, 1, (2,)) if name == "SAC" else None
    config = {"env": RandomEnv, "env_config": {"action_space": actions}, "framework": "numpy"}
    config |= {"model": GRU | {"mlp": Residual}, "learning_starts": 50, "seed": 0}
    with rlcore.build(name, config | {"timesteps_per_iteration": 1}) as trainer:
        before = trainer.get_policy().get_weights()
        while not trainer.train()["info"]["num_updates"]:
            pass
        after = trainer.get_policy().get_weights()
    mine = [key for key in after if key.endswith(("gru/recurrent/w", "gain"))]
    assert len(mine) >= 2 and all((before[key] != after[key]).any() for key in mine)


@pytest.mark.parametrize(
    "model",
    [
        {"mlp": Residual},
        {"mlp": "residual"},
        {"layer_norm": True},
        {"encoder": Attention},
        GRU | {"fcnet_hiddens": [], "lstm_use_prev_reward": True},
    ],
    ids=["mlp", "residual", "layer_norm", "encoder", "memory"],
)
def test_a_parts_outputs_stay_as_the_statistics_move(model):
    # Items that are flags keep their values, so only what `Attention` passes on is filtered.
    observations = spaces.Dict(items=spaces.MultiBinary((5, 2)), rest=SETS["rest"])
    config = config_of(observations, model, lr=1e-12, observation_filter="auto")
    (batch,) = testing.first_batches(REFERENCE, config)
    with rlcore.build(REFERENCE, config) as trainer:
        policy, seen = trainer.get_policy(), []
        for _ in range(6):
            trainer.train()
            mean = policy.get_weights()["filter/auto/obs/rest/mean"]
            seen.append((mean, policy.evaluate_batch(batch)["value"]))
    assert np.abs(seen[2][0] - seen[-1][0]).max() > 0.02
    np.testing.assert_allclose(seen[2][1], seen[-1][1], atol=1e-5)


class Misfit(Residual):
    def __call__(self, ops, weights, x):
        return x


class Twice(Residual):
    def __init__(self, context):
        super().__init__(context)
        context.weight("gain", np.ones(1))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"memory": "gur"}, "Unknown part 'gur'.*gru"),
        ({"memory": {"size": 3}}, "model.memory must be a name, a class, or a group with a `type`"),
        ({"memory": {"type": "gru", "sise": 3}}, "Cannot build Gru with model.memory"),
        ({"memory": Residual}, "Residual has no initial_state, so it cannot be model.memory"),
        ({"mlp": "gru"}, "Gru has an initial_state, so it cannot be model.mlp"),
        ({"mlp": lambda context: 3}, "model.mlp must build an rlcore.api.Part"),
        ({"mlp": Misfit}, r"Misfit \(model.mlp\) have the shapes \[\(3, 3\)\].*\[\(3, 8\)\]"),
        ({"mlp": Twice}, "policy/main/gain is declared twice"),
        ({"convolutions": Pooled}, "model.convolutions needs an image"),
        ({"grid_filters": 4}, "model.grid_filters needs a grid"),
        ({"mlp": {"type": "residual", "blocks": 0}}, "model.mlp.blocks must be a whole number"),
        ({"encoder": Attention, "custom_model": "mine"}, "custom_model is the encoder"),
    ],
)
def test_a_mistake_is_named(model, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.build(REFERENCE, config_of(None, model))


def test_another_part_does_not_get_an_earlier_layers_options():
    layers = {"model": GRU}, {"model": {"memory": {"type": "lstm"}}}
    assert api.resolve_settings(REFERENCE.settings, *layers).model.memory == {"type": "lstm"}


@pytest.mark.parametrize("given", ["stranger:Gru", {"type": "stranger:Gru"}])
def test_a_checkpoint_that_names_a_parts_module_needs_trust(tmp_path, given):
    rlcore.register_algorithm(REFERENCE)
    with rlcore.build(REFERENCE, config_of(None, {"memory": "gru"})) as trainer:
        manifest = Path(trainer.save(tmp_path)) / "checkpoint.json"
    manifest.write_text(manifest.read_text().replace('"gru"', json.dumps(given)))
    with pytest.raises(rlcore.CheckpointError, match=r"model\.memory.*stranger:Gru.*trust"):
        rlcore.load_policy(manifest.parent)
    assert rlcore.load_policy(manifest.parent, {"model": {"memory": Gru}}).get_initial_state()


def reading(reads=("code/z",), trains=("policy", "code"), loss=None, **code):
    """The reference algorithm, with a policy that reads a second network."""

    def networks(settings, found):
        heads = api.actor_critic(settings, found)["policy"].heads
        source = api.Network({"z": api.Head(6), "one": api.Head()}, **{"memory": False} | code)
        return {"policy": api.Network(heads, reads=reads), "code": source}

    def objectives(settings):
        return [api.Objective(loss or REFERENCE.objectives(settings)[0].loss, trains)]

    return REFERENCE.with_updates(name="READING", networks=networks, objectives=objectives)


@pytest.mark.parametrize(("env", "model"), [(testing.MatchEnv, {}), (CueEnv, GRU)])
def test_a_policy_learns_through_the_network_that_it_reads(env, model):
    config = {"env": env, "framework": "numpy", "model": model}
    testing.check_learning(reading(), config, 0.9, 60_000)


def test_a_reading_network_trains_as_it_does_on_numpy(framework):
    algorithm = reading(["obs", "code/z", "code/one"])
    testing.check_backend_parity(algorithm, SMALL, ["numpy", framework])


def test_a_reading_network_exports(tmp_path):
    check_export(reading(["obs", "code/z", "code/one"]), config_of(None, GRU), tmp_path)


def test_a_loss_may_give_a_network_what_it_reads():
    def loss(ops, networks, batch, c):
        z = networks.run("code", batch)["z"]
        own, same, other = (networks.run("policy", batch, read=x)["value"] for x in (None, z, -z))
        gaps = {"same": same - own, "other": other - own}
        metrics = {key: batch.mean(ops.abs(x[:-1])) for key, x in gaps.items()}
        return api.Loss(batch.mean(own[:-1]), metrics)

    with rlcore.build(reading(trains=["policy"], loss=loss), SMALL) as trainer:
        policy = trainer.get_policy()
        assert policy.get_weights()["policy/main/fc0/w"].shape == (6, 64)
        metrics = trainer.train()["info"]["learner"]["default_policy"]
    assert metrics["same"] == 0 and metrics["other"] > 0.01


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (reading(["code/y"]), "cannot read 'code/y'.*code/z"),
        (reading([]), "cannot read ''.*obs"),
        (reading(["policy/value"]), "in a circle: policy > policy"),
        (reading(memory=True), "memory=False"),
    ],
)
def test_what_cannot_be_read_is_named(algorithm, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        rlcore.build(algorithm, SMALL | {"model": GRU})

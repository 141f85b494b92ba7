"""Any spaces, with any algorithm on any backend: the same actions everywhere, or a refusal."""

import copy
import dataclasses
import enum
import pickle
import tempfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hypothesis import event, example, given, strategies as st

import rlcore
from rlcore._data.space_nests import Nest
from rlcore.testing import RandomEnv
from rlcore_deploy.export import export

Part = enum.Enum("Part", ["ARM", "LEG"])
Slot = enum.IntEnum("Slot", {"FIRST": 11, "SECOND": 12})
Side = enum.StrEnum("Side", ["LEFT", "RIGHT"])
Cell = namedtuple("Cell", "row column")
Tag = dataclasses.make_dataclass("Tag", ["name"], frozen=True)
KEYS = ["a", "b", "a/b", "", " ", "ü.0", "0", 0, 7, (1, "x"), b"raw", None, 2.5, "$rlcore"]
KEYS += [*Part, *Slot, *Side, Cell(0, 1), Tag("t"), frozenset([1])]
SHAPES = st.sampled_from([(), (1,), (3,), (2, 2), (0,), (3, 3, 1), (8, 8, 3), (1, 2, 1, 2)])


@st.composite
def boxes(draw):
    dtype = np.dtype(draw(st.sampled_from("f4 f8 f2 u1 i1 i4 i8 u8 ?".split())))
    bounds = [(0, 1)]
    if dtype.kind != "b":
        bounds += [(0, 100), (3, 3)] + [(-5, 2)] * (dtype.kind != "u")
    if dtype.kind == "f":
        bounds += [(-np.inf, np.inf), (0, np.inf), (1e-3, 2e-3)]
    return spaces.Box(*draw(st.sampled_from(bounds)), draw(SHAPES), dtype.type)


LEAVES = st.one_of(
    boxes(),
    st.builds(spaces.Discrete, st.sampled_from([1, 2, 5]), start=st.sampled_from([0, -3, 10])),
    st.builds(spaces.MultiDiscrete, st.sampled_from([[1], [2, 3], [[2, 1], [3, 2]]])),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, [2, 2]])),
)


def nests(inner):
    pairs = st.lists(st.tuples(st.sampled_from(KEYS), inner), max_size=3, unique_by=lambda x: x[0])
    return pairs.map(spaces.Dict) | st.lists(inner, max_size=3).map(spaces.Tuple)


SPACES = st.recursive(LEAVES, nests, max_leaves=4)
ANY_ACTIONS = {"PPO": SPACES, "IMPALA": SPACES, "SAC": boxes(), "TD3": boxes()}
ANY_ACTIONS["APPO"] = SPACES
ANY_ACTIONS["R2D2"] = ANY_ACTIONS["PQN"] = ANY_ACTIONS["DQN"] = ANY_ACTIONS["APEX"] = st.builds(
    spaces.Discrete, st.integers(1, 4)
)
ANY_ACTIONS["SAC"] |= ANY_ACTIONS["DQN"]
REPLAY = {"learning_starts": 8, "buffer_size": 100, "train_batch_size": 8}
SMALL = {
    "PPO": {"train_batch_size": 16, "num_sgd_iter": 1},
    "PQN": {"train_batch_size": 16, "num_sgd_iter": 1},
    "IMPALA": {"train_batch_size": 16, "rollout_fragment_length": 8},
    "APPO": {"train_batch_size": 16, "rollout_fragment_length": 8, "num_sgd_iter": 2},
    "R2D2": REPLAY | {"rollout_fragment_length": 8, "burn_in": 2, "num_atoms": 3, "noisy": True},
    **dict.fromkeys(["DQN", "SAC", "TD3"], REPLAY),
    "APEX": REPLAY | {"num_gpus": 0, "optimizer": {"num_replay_buffer_shards": 1}},
}


@st.composite
def cases(draw):
    name = draw(st.sampled_from(list(SMALL)))
    unsuited = draw(st.integers(0, 9)) == 9
    return name, draw(SPACES), draw(SPACES if unsuited else ANY_ACTIONS[name])


def config_for(name, observations, actions, backend):
    return SMALL[name] | {
        "env": RandomEnv,
        "env_config": {"observation_space": observations, "action_space": actions},
        "framework": backend,
        "seed": 0,
        "num_workers": 0,
        "num_envs_per_worker": 2,
        "timesteps_per_iteration": 1,
        "min_iter_time_s": 0,
        "model": {"fcnet_hiddens": [8]},
    }


def leaves(space, batch, prefix):
    nest = Nest(space, prefix)
    names = ["/".join([prefix, *map(str, path)]) for path, _ in nest.leaves]
    return dict(zip(names, nest.from_each(batch), strict=True))


KEYED = spaces.Dict([(key, spaces.Box(-1, 1, (1,))) for key in KEYS[7:-1]])
WITH_EMPTY = spaces.Tuple([spaces.Box(-1, 1, shape) for shape in [(0,), (2,), (3, 0)]])


@given(cases())
@example(("PPO", KEYED, KEYED))
@example(("PPO", spaces.Box(-1, 1, (0,)), spaces.Discrete(3)))
@example(("TD3", spaces.Discrete(2), spaces.Box(-1, 1, (0,))))
@example(("PPO", WITH_EMPTY, WITH_EMPTY))
@example(("DQN", spaces.Discrete(5000), spaces.Discrete(3)))
@example(("PPO", spaces.Tuple([spaces.MultiDiscrete([3, 5000])]), spaces.Discrete(3)))
def test_it_trains_saves_loads_and_exports_or_is_refused(backend, case):
    name, observations, actions = case
    try:
        trainer = rlcore.build(name, config_for(*case, backend))
    except rlcore.ConfigError as error:
        assert any(word in str(error) for word in ("observation", "action"))
        assert observations is not KEYED and observations is not WITH_EMPTY
        event("refused")
        return
    observations.seed(1)
    seen = [observations.sample() for _ in range(6)]

    def acts(policy):
        state = policy.get_initial_state()
        chosen = [policy.compute_single_action(obs, state, explore=False)[0] for obs in seen]
        assert all(map(actions.contains, chosen))
        return leaves(actions, chosen, "action")

    with trainer, tempfile.TemporaryDirectory() as folder:
        while not trainer.train()["info"]["num_updates"]:
            pass
        expected, path = acts(trainer.get_policy()), trainer.save(folder)
        loaded = rlcore.load_policy(path)
        with rlcore.restore(path) as restored:
            for policy in (loaded, restored.get_policy(), copy.deepcopy(loaded)):
                np.testing.assert_equal(acts(policy), expected)
            restored.train()
        export(path, Path(folder, "policy.onnx"))
        session = onnxruntime.InferenceSession(Path(folder, "policy.onnx"))
    given = leaves(loaded.observation_space, seen, "obs")
    for i, part in enumerate(loaded.get_initial_state()):
        given |= {f"state_in/{i}": np.stack([part] * 6), "episode_start": np.ones(6, bool)}
    outputs = session.run(list(expected), given)
    for found, wanted in zip(outputs, expected.values(), strict=True):
        np.testing.assert_allclose(found.astype(float), wanted, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("shape", [(3,), (12, 12, 3)])
def test_a_policy_can_be_pickled_and_copied(shape, framework, tmp_path):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    obs = np.stack([space.sample() for _ in range(4)])
    with rlcore.build("PPO", config_for("PPO", space, spaces.Box(-1, 1), framework)) as trainer:
        for _ in range(6):
            trainer.train()
        for policy in (trainer.get_policy(), rlcore.load_policy(trainer.save(tmp_path))):
            expected = policy.compute_actions(obs, explore=False)
            for twin in (pickle.loads(pickle.dumps(policy)), copy.deepcopy(policy)):
                np.testing.assert_equal(twin.compute_actions(obs, explore=False), expected)
                twin.set_weights({k: x * 0 for k, x in twin.get_weights().items()})
            np.testing.assert_equal(policy.compute_actions(obs, explore=False), expected)


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_many_choices_are_stored_as_indices_and_learned_as_one_hot(name, backend):
    def train(**more):
        space = spaces.MultiDiscrete([7, 5000])
        config = config_for(name, space, spaces.Discrete(2), backend) | more
        with rlcore.build(name, config) as trainer:
            while trainer.train()["info"]["num_updates"] < 2:
                pass
            policy = trainer.get_policy()
        return policy.get_weights(), policy.spaces.observations.encode([[6, 4999]])["obs"].nbytes

    (weights, size), (plain, plain_size) = train(), train(max_one_hot=None)
    assert (size, plain_size) == (2 * 4, 5007 * 4)
    for key, value in plain.items():
        np.testing.assert_allclose(weights[key], value, atol=1e-6)

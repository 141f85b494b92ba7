"""Sets as users meet them: through settings, policies and checkpoints."""

import json
import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import GraphInstance

import rlcore
from rlcore._plugins import host
from rlcore.api import MASKED
from rlcore.testing import first_batches

pytest.importorskip("rlcore_ppo")

ITEM = spaces.Box(-9, 9, (2,))
JOBS = spaces.Sequence(ITEM, stack=True)
MIXED = spaces.Dict(kind=spaces.Discrete(3, start=1), at=ITEM, on=spaces.MultiBinary(2))
KINDS = {
    "stacked": JOBS,
    "tuple": spaces.Sequence(ITEM),
    "choices": spaces.Sequence(spaces.Discrete(5)),
    "nests": spaces.Sequence(MIXED),
    "stacked nests": spaces.Sequence(MIXED, stack=True),
    "box": spaces.Box(-9, 9, (6, 2)),
    "graph": spaces.Graph(ITEM, spaces.Discrete(3)),
    "bare graph": spaces.Graph(ITEM, None),
}
SMALL = {
    "PPO": {"train_batch_size": 32, "sgd_minibatch_size": 32, "num_sgd_iter": 1},
    "IMPALA": {"train_batch_size": 32, "rollout_fragment_length": 16},
    "DQN": {"train_batch_size": 8, "learning_starts": 16, "training_intensity": 1},
}
CHOOSE = {"choose_from": "jobs", "max_items": 6}


def set_of(space, count, seed=0, order=None):
    """The same `count` items for a seed. With `order`, item i is the one that was `order[i]`."""
    rng, order = np.random.default_rng(seed), np.arange(count) if order is None else order
    rows = rng.uniform(1, 3, (count, 2)).astype(np.float32)
    if isinstance(space, spaces.Box):
        return np.pad(rows[order], ((0, space.shape[0] - count), (0, 0)))
    if isinstance(space, spaces.Graph):
        links = rng.integers(max(count, 1), size=(2 * count, 2))
        edges, shuffled = rng.integers(3, size=len(links)), np.argsort(np.repeat(order, 2))
        edges = None if space.edge_space is None else edges[shuffled]
        return GraphInstance(rows[order], edges, np.argsort(order)[links][shuffled])
    if space.feature_space == MIXED:
        kinds, flags = rng.integers(1, 4, count), rng.integers(2, size=(count, 2))
        parts = {"kind": kinds[order], "at": rows[order], "on": flags[order]}
        each = tuple({key: x[i] for key, x in parts.items()} for i in range(count))
        return parts if space.stack else each
    rows = rows if space.feature_space == ITEM else rng.permutation(5 + count)[:count] % 5
    return rows[order] if space.stack else tuple(rows[order])


def seen(space, count, seed=0, order=None):
    return {"jobs": set_of(space, count, seed, order), "clock": np.float32([seed % 3])}


class Shop(gymnasium.Env):
    """Up to `most` jobs, or none. It refuses a job that is not there, or that it has forbidden."""

    def __init__(self, jobs=JOBS, actions=7, most=4, mask=None, room=6):
        parts = {"jobs": jobs, "clock": spaces.Box(0, 9, (1,))}
        parts |= {"action_mask": spaces.MultiBinary(actions)} if mask == "obs" else {}
        self.observation_space, self.action_space = spaces.Dict(parts), spaces.Discrete(actions)
        self.jobs, self.most, self.mask, self.room = jobs, most, mask, room

    def _next(self):
        rng, size = self.np_random, self.action_space.n
        self.count = rng.integers(self.most + 1)
        self.allowed = np.ones(size, np.int8)
        self.allowed[:-1] = rng.integers(2, size=size - 1) if self.mask else 1
        obs, flags = seen(self.jobs, self.count, rng.integers(1000)), {"action_mask": self.allowed}
        return obs | flags if self.mask == "obs" else obs, flags if self.mask == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._next()

    def step(self, action):
        is_forced = not self.count and self.action_space.n == self.room
        assert is_forced or (self.allowed[action] and not self.count <= action < self.room)
        self.steps += 1
        obs, info = self._next()
        return obs, float(action == 0), self.steps == 5, False, info


def build(env=Shop, algorithm="PPO", model=CHOOSE, **config):
    if algorithm != "PPO":
        pytest.importorskip({"IMPALA": "rlcore_impala", "DQN": "rlcore_apex"}[algorithm])
    fast = {"timesteps_per_iteration": 32, "min_iter_time_s": 0, "num_envs_per_worker": 2}
    fast |= {"framework": "numpy", "seed": 0, "model": model}
    return rlcore.build(algorithm, SMALL[algorithm] | fast | config, env)


def trained(*args, **kwargs):
    with build(*args, **kwargs) as trainer:
        trainer.train()
        trainer.train()
    return trainer


def heads(policy, obs):
    columns = policy.spaces.observations.encode([obs])
    state = [x[None] for x in policy.get_initial_state()]
    return {key: x[0] for key, x in policy.forward(columns, state, True)[0].items()}


close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "more"),
    [(kind, {}) for kind in KINDS]
    + [("stacked", {"item_pairs": True}), ("graph", {"item_pairs": True})]
    + [("stacked", {"use_lstm": True}), ("stacked", {"vf_share_layers": False})],
)
def test_the_order_of_the_items_moves_their_scores_and_nothing_else(kind, more):
    space, order = KINDS[kind], np.array([2, 0, 3, 1])
    policy = trained(partial(Shop, space), model=CHOOSE | more).get_policy()
    before, after = heads(policy, seen(space, 4)), heads(policy, seen(space, 4, order=order))
    assert np.ptp(before["policy"][:4]) > 1e-4
    close(after["policy"][:4], before["policy"][order])
    close(after["policy"][6], before["policy"][6])
    close(after["value"], before["value"])
    assert before["action_mask"].tolist() == [1, 1, 1, 1, 0, 0, 1]
    empty = heads(policy, seen(space, 0))
    assert empty["action_mask"].tolist() == [0] * 6 + [1] and np.isfinite(empty["value"])


@pytest.mark.parametrize(
    ("kind", "more"), [("stacked", {}), ("stacked", {"item_pairs": True}), ("graph", {})]
)
def test_a_saved_policy_given_more_room_is_the_same_and_takes_more_items(kind, more, tmp_path):
    space = KINDS[kind]
    trained(partial(Shop, space, room=0), model={"max_items": 4} | more).save(tmp_path)
    small = rlcore.load_policy(tmp_path)
    large = rlcore.load_policy(tmp_path, {"model": {"max_items": 40}})
    for count in (0, 1, 4):
        for name, value in heads(small, seen(space, count)).items():
            close(heads(large, seen(space, count))[name], value)
    assert large.compute_single_action(seen(space, 40)) in range(7)
    with pytest.raises(rlcore.ConfigError, match="5 items, and model.max_items leaves room for 4"):
        small.compute_single_action(seen(space, 5))


def test_rows_of_zeros_may_lie_anywhere_in_a_box():
    box = KINDS["box"]
    policy = trained(partial(Shop, box), model={"choose_from": "jobs"}).get_policy()
    obs, order = seen(box, 3), [3, 0, 4, 1, 5, 2]
    before, after = heads(policy, obs), heads(policy, obs | {"jobs": obs["jobs"][order]})
    close(after["policy"][:6], before["policy"][order])
    close(after["value"], before["value"])
    assert after["action_mask"].tolist() == [0, 1, 0, 1, 0, 1, 1]


@pytest.mark.parametrize("kind", ["stacked", "box"])
@pytest.mark.parametrize("name", ["auto", "MeanStdFilter"])
def test_the_items_share_their_statistics_and_the_padding_has_no_part_in_them(kind, name):
    weights = (
        trained(partial(Shop, KINDS[kind]), observation_filter=name).get_policy().get_weights()
    )
    (mean,) = (x for key, x in weights.items() if key.endswith("obs/jobs/mean"))
    np.testing.assert_allclose(mean, [2, 2], atol=0.25)


@pytest.mark.parametrize("kind", ["stacked", "graph", "box"])
def test_too_many_items_end_a_run_with_the_settings_name(kind):
    model = {"sets": "jobs", "max_items": 3}
    with pytest.raises(rlcore.Error, match=r"\['jobs'\] has 4 items, and model.max_items"):
        trained(partial(Shop, KINDS[kind], room=0), model=model)


def test_a_chosen_box_has_no_item_beyond_the_actions_that_pick():
    box = KINDS["box"]
    with build(partial(Shop, box, room=4), model=CHOOSE | {"max_items": 4}) as trainer:
        obs = seen(box, 1)
        with pytest.raises(rlcore.ConfigError, match="model.max_items leaves room for 4"):
            trainer.compute_single_action(obs | {"jobs": obs["jobs"][::-1]})


def test_an_empty_set_with_no_other_action_lets_any_be_taken():
    policy = trained(partial(Shop, actions=6), model={"choose_from": "jobs"}).get_policy()
    for jobs in ([], (), np.zeros((0, 2))):
        obs = {"jobs": jobs, "clock": [0]}
        assert policy.compute_single_action(obs, explore=False, action_mask=[0] * 6) == 0


@pytest.mark.parametrize("algorithm", SMALL)
@pytest.mark.parametrize("memory", [False, True])
def test_each_algorithm_obeys_both_masks_and_resumes(algorithm, memory, tmp_path):
    env = partial(Shop, mask="obs" if memory else "info")
    with build(env, algorithm, CHOOSE | {"use_lstm": memory, "max_seq_len": 4}) as trainer:
        first = trainer.get_policy().get_weights()
        steps = [trainer.train() for _ in range(3)][-1]["timesteps_total"]
        trainer.save(tmp_path)
        weights = trainer.get_policy().get_weights()
    (name,) = (key for key in weights if key.endswith("own0/w"))
    assert not np.array_equal(first[name], weights[name])
    with rlcore.restore(tmp_path, {"env": env}) as trainer:
        assert np.array_equal(trainer.get_policy().get_weights()[name], weights[name])
        assert trainer.train()["timesteps_total"] > steps
        assert trainer.evaluate(episodes=2)["episode_len_mean"] == 5


def test_an_items_flag_in_the_observations_mask_moves_with_it():
    policy = trained(partial(Shop, mask="obs")).get_policy()
    flags, order = np.array([1, 0, 1, 0, 1, 1, 1]), np.array([1, 2, 0])
    before = heads(policy, seen(JOBS, 3) | {"action_mask": flags})
    moved = {"action_mask": flags[[*order, 3, 4, 5, 6]]}
    after = heads(policy, seen(JOBS, 3, order=order) | moved)
    assert before["action_mask"].tolist() == [1, 0, 1, 0, 0, 0, 1]
    close(after["policy"][:3], before["policy"][order])
    close(after["value"], before["value"])


@pytest.mark.parametrize("more", [{"dueling": False}, {"num_atoms": 7, "noisy": True}])
def test_action_values_follow_their_items(more):
    policy, order = trained(algorithm="DQN", **more).get_policy(), np.array([1, 2, 0])
    before, after = (
        policy.compute_single_action(obs, explore=False, full_fetch=True)[2]["q_values"]
        for obs in (seen(JOBS, 3), seen(JOBS, 3, order=order))
    )
    close(after[:3], before[order], atol=1e-5)
    assert np.ptp(before[:3]) > 1e-4 and before[3] == MASKED and before[6] > MASKED


def test_a_node_hears_of_its_neighbours_alone():
    space = KINDS["graph"]
    policy = trained(partial(Shop, space), model=CHOOSE | {"item_layers": 1}).get_policy()
    weights = policy.get_weights()  # Without the summaries, only the edges carry anything.
    policy.set_weights({k: x * ("whole" not in k and "fc0/w" not in k) for k, x in weights.items()})
    policy.set_weights(policy.get_weights() | {"policy/main/fc0/b": np.ones(64)})

    def scores(first, edge=0):
        nodes = np.float32([[first, 1], [2, 2], [3, 1], [1, 3]])
        graph = {"nodes": nodes, "edges": [edge, 1], "edge_links": [[0, 1], [2, 3]]}
        return heads(policy, {"jobs": graph, "clock": [0]})["policy"]

    for other in (scores(3), scores(1, edge=2)):
        assert (np.abs(other - scores(1))[:4] > 1e-7).tolist() == [True, True, False, False]


class Sampled(gymnasium.Env):
    def __init__(self, space, actions=None):
        self.observation_space, self.action_space = space, actions or spaces.Discrete(64)
        space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}


SEVERAL = spaces.Tuple([KINDS["nests"], spaces.Dict(map=KINDS["graph"]), spaces.Discrete(2)])
PICK_AND_AMOUNT = spaces.Dict(amount=spaces.Box(0, 1, (1,)), job=spaces.Discrete(40))


@pytest.mark.parametrize(
    ("space", "actions", "model"),
    [
        (JOBS, None, {}),
        (KINDS["graph"], spaces.Box(-1, 1, (2,)), {}),
        (KINDS["tuple"], PICK_AND_AMOUNT, {"choose_from": "obs"}),
        (SEVERAL, spaces.Discrete(40), {"choose_from": "1/map", "item_size": 8}),
        (spaces.Dict(jobs=JOBS, eye=spaces.Box(0, 255, (20, 20, 3), np.uint8)), None, {}),
    ],
)
def test_gymnasiums_own_samples_train_alone_or_in_a_nest(space, actions, model, tmp_path):
    trainer = trained(partial(Sampled, space, actions), model=model)
    trainer.save(tmp_path)
    policy, obs = pickle.loads(pickle.dumps(rlcore.load_policy(tmp_path))), space.sample()
    assert policy.observation_space == space
    close(heads(policy, obs)["policy"], heads(trainer.get_policy(), obs)["policy"])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_environment_gives_its_sets(mode):
    def env():
        return gymnasium.vector.SyncVectorEnv([Shop] * 2, autoreset_mode=mode)

    assert trained(env).get_policy().num_updates >= 2


def test_lists_from_json_are_read_as_arrays_are():
    space = KINDS["graph"]
    with build(partial(Shop, space)) as trainer:
        obs, policy = seen(space, 3), trainer.get_policy()
        listed = json.loads(json.dumps(obs, default=np.ndarray.tolist))
        close(heads(policy, listed)["policy"], heads(policy, obs)["policy"])


@pytest.mark.parametrize(
    ("kind", "jobs", "problem"),
    [
        ("stacked", [[1, 2, 3]], r"\['jobs'\], an item has shape \(3,\)"),
        ("stacked", [[1, np.nan]], "an item holds NaN"),
        ("stacked", 3, "3 is no set"),
        ("choices", [1, 5], "holds 5, outside"),
        ("nests", [{"at": [1, 2]}], "is missing"),
        ("stacked nests", {"at": [[1, 2]], "kind": [1, 1], "on": [[0, 0]]}, "lengths"),
        ("graph", [[1, 2]], r"not \(nodes, edges, edge_links\)"),
        ("graph", ([[1, 2]], [0], [[0, 1]]), "under 1, the number of nodes"),
        ("graph", ([[1, 2]], [0], [[0, -1]]), "edge_links must be"),
        ("graph", ([[1, 2]], None, [[0, 0]]), "0 edges, but 1 edge_links"),
    ],
)
def test_a_wrong_set_is_refused_with_its_fault(kind, jobs, problem):
    env = partial(Shop, KINDS[kind])
    with build(env) as trainer, pytest.raises(rlcore.ConfigError, match=problem):
        trainer.compute_single_action({"jobs": jobs, "clock": [0]})


@pytest.mark.parametrize(
    ("env", "model", "problem"),
    [
        (Shop, {"choose_from": "job"}, "model.choose_from.*no part 'job'.*jobs"),
        (Shop, {"sets": ["clock"]}, r"\['clock'\] is named as a set"),
        (Shop, CHOOSE | {"max_items": 8}, "model.max_items is 8, but 7 actions"),
        (Shop, {"max_items": 10**12}, "model.max_items"),
        (Shop, {"item_size": 30}, "model.item_size"),
        (Shop, {"custom_model": dict}, "custom_model cannot take sets"),
        (partial(Sampled, spaces.Sequence(JOBS)), {}, "An item must be numbers of a fixed size"),
        (partial(Sampled, JOBS, ITEM), {"choose_from": "obs"}, "needs one Discrete choice"),
        ("CartPole-v1", {"sets": ["jobs"]}, "model.sets.*no part 'jobs'"),
    ],
)
def test_settings_that_cannot_act_are_refused(env, model, problem):
    with pytest.raises(rlcore.ConfigError, match=problem):
        build(env, model=model)


def uninstall(patch):
    others = [x for x in host.installed_plugins() if "codec" not in x.offers]
    patch.setattr(host, "installed_plugins", lambda: others)


def test_only_runs_with_sets_need_the_plugin_and_they_say_so(tmp_path, monkeypatch):
    trained("CartPole-v1", model={}).save(tmp_path / "plain")
    trained().save(tmp_path / "chosen")
    trained(partial(Shop, room=0), model={}).save(tmp_path / "read")
    uninstall(monkeypatch)
    with rlcore.restore(tmp_path / "plain") as trainer:
        assert trainer.train()["training_iteration"] == 3
    for name in ("chosen", "read"):
        with pytest.raises(rlcore.Error, match="pip install ./plugins/models-sets"):
            rlcore.load_policy(tmp_path / name)


def test_a_stored_run_that_dropped_its_set_resumes_without_it(tmp_path):
    env = partial(Shop, room=0)
    trained(env, model={}, observation_keys=["clock"]).save(tmp_path)
    with rlcore.restore(tmp_path, {"env": env, "observation_keys": None}) as trainer:
        trainer.train()
        trainer.evaluate(episodes=1)
        assert list(trainer.get_policy().observation_space) == ["clock"]
    with pytest.raises(rlcore.ConfigError, match=r"blind.*observation_keys to \[clock\]"):
        build(env, model={}, initial_weights=tmp_path)


def test_first_weights_bring_their_settings(tmp_path):
    trained().save(tmp_path)
    assert trained(model={}, initial_weights=tmp_path).config["model"]["choose_from"] == "jobs"


@pytest.mark.slow
def test_remote_workers_sample_sets():
    assert trained(num_workers=1).get_policy().num_updates >= 2


def game(mask):
    pettingzoo = pytest.importorskip("pettingzoo")
    pytest.importorskip("rlcore_pettingzoo")

    class Shops(pettingzoo.ParallelEnv):
        metadata, possible_agents = {}, ["shop_0", "shop_1"]

        def __init__(self):
            self.shops = {agent: Shop(mask=mask) for agent in self.possible_agents}
            self.observation_space = lambda agent: self.shops[agent].observation_space
            self.action_space = lambda agent: self.shops[agent].action_space

        def _by_agent(self, results):
            return [dict(zip(self.shops, x, strict=True)) for x in zip(*results, strict=True)]

        def reset(self, seed=None, options=None):
            self.agents = list(self.shops)
            return tuple(self._by_agent(shop.reset(seed=seed) for shop in self.shops.values()))

        def step(self, actions):
            result = self._by_agent(shop.step(actions[key]) for key, shop in self.shops.items())
            self.agents = [] if all(result[2].values()) else self.agents
            return tuple(result)

    return Shops


@pytest.mark.parametrize(
    ("mask", "teams"),
    [("info", {}), ("obs", {"central_critic": True}), (None, {"self_play": True})],
)
def test_agents_in_a_game_pick_items(mask, teams):
    policy = trained(game(mask), multiagent=teams).get_policy()
    assert policy.num_updates and policy.observation_space["jobs"] == JOBS


def test_a_stored_game_that_dropped_its_set_resumes_without_it(tmp_path):
    env = game(None)

    def blind():
        made = env()
        for shop in made.shops.values():
            shop.room = 0
        return made

    trained(blind, model={}, observation_keys=["clock"]).save(tmp_path)
    with rlcore.restore(tmp_path, {"env": blind, "observation_keys": None}) as trainer:
        trainer.train()
        assert list(trainer.get_policy().observation_space) == ["clock"]
    with pytest.raises(rlcore.ConfigError, match="blind"):
        build(blind, model={}, initial_weights=tmp_path)


def test_every_backend_makes_the_same_update(framework):
    jobs = spaces.Dict(jobs=KINDS["graph"], others=JOBS)
    env, model = partial(Sampled, jobs), CHOOSE | {"max_items": 20, "item_size": 8}
    with build(env, model=model) as plain, build(env, model=model, framework=framework) as other:
        batch = first_batches("PPO", plain.config)[0]
        ours, theirs = (x.get_policy().compute_gradients(batch)[0] for x in (plain, other))
        for name, gradient in ours.items():
            close(theirs[name], gradient, rtol=1e-3, atol=1e-5)
        assert np.isfinite(other.train()["info"]["learner"]["default_policy"]["total_loss"])


@pytest.mark.parametrize(
    ("kind", "algorithm", "mask", "more"),
    [
        ("stacked", "PPO", "info", {"use_lstm": True}),
        ("box", "DQN", "obs", {"item_pairs": True}),
        ("graph", "IMPALA", None, {}),
    ],
)
def test_onnx_picks_what_the_policy_picks(kind, algorithm, mask, more, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    export = pytest.importorskip("rlcore_deploy.export").export
    env = Shop(KINDS[kind], most=6, mask=mask)
    trained(partial(Shop, KINDS[kind], mask=mask), algorithm, CHOOSE | more).save(tmp_path / "run")
    export(tmp_path / "run", tmp_path / "policy.onnx")
    policy, session = (
        rlcore.load_policy(tmp_path / "run"),
        runtime.InferenceSession(tmp_path / "policy.onnx"),
    )
    observations, infos = zip(*(env.reset(seed=seed) for seed in range(100)), strict=True)
    codec = policy.spaces.observations
    padded = codec.columns(codec.nest.from_each(observations))
    inputs = {x.key: padded[x.key].astype(x.space.dtype) for x in codec.leaves if not x.is_derived}
    masks = np.array([info["action_mask"] for info in infos]) if mask == "info" else None
    inputs |= {} if masks is None else {"action_mask": masks}
    state = [np.tile(x, (100, 1)) for x in policy.get_initial_state()]
    inputs |= {f"state_in/{i}": x for i, x in enumerate(state)}
    inputs |= {"episode_start": np.ones(100, bool)} if state else {}
    expected = policy.compute_actions(list(observations), state, action_mask=masks)[0]
    assert len(set(expected)) > 3
    assert session.run(["action"], inputs)[0].tolist() == expected.tolist()


class Largest(gymnasium.Env):
    """The largest of 2 to 4 items pays. Their units are far from 1."""

    observation_space = spaces.Sequence(spaces.Box(0, 2000, (1,)), stack=True)
    action_space = spaces.Discrete(12)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.items = self.np_random.uniform(1000, 1100, (self.np_random.integers(2, 5), 1))
        return self.items, {}

    def step(self, action):
        return self.items, float(action == self.items.argmax()), True, False, {}


@pytest.mark.parametrize("algorithm", SMALL)
def test_a_policy_trained_on_few_items_picks_well_among_more(algorithm):
    config = {"PPO": {"train_batch_size": 256, "num_sgd_iter": 4}, "DQN": {"learning_starts": 200}}
    config = config.get(algorithm, {}) | {"framework": "numpy", "seed": 0, "min_iter_time_s": 0}
    config |= {"model": {"choose_from": "obs"}, "timesteps_per_iteration": 1500}
    pytest.importorskip({"IMPALA": "rlcore_impala", "DQN": "rlcore_apex"}.get(algorithm, "rlcore"))
    with rlcore.build(algorithm, config, Largest) as trainer:
        trainer.train()
        sets = np.random.default_rng(0).uniform(1000, 1100, (200, 12, 1))
        picks = trainer.get_policy().compute_actions(sets, explore=False)
    assert sets[np.arange(200), picks].mean() > 1085  # The best is 1092, and chance 1050.

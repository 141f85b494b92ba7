"""A stranger's optimizer and source, on public names alone, with two policies of unlike spaces."""

import json
from collections import defaultdict

import numpy as np
import pytest
from gymnasium import spaces

import rlcore
from rlcore import api, testing

SPACES = {
    "picker": (spaces.Box(0, 1, (3,)), spaces.Discrete(3)),
    "copier": (spaces.Dict(cue=spaces.Discrete(2), noise=spaces.Box(-1, 1)), spaces.Discrete(2)),
}
WIDTHS = {"picker": 8, "copier": 4}
PAY = {"picker": 1.0, "copier": 100.0}
ROWS = 4


class Quiz(api.Source):
    """Each policy is shown a cue, and paid for naming it. An episode is one answer from both."""

    reports_episodes = True

    def __init__(self, context):
        self.rng = np.random.default_rng(context.seed)

    def spaces_by_policy(self):
        return {key: api.PolicySpaces(*SPACES[key], WIDTHS[key]) for key in SPACES}

    def ask(self, key, policy):
        shape = ROWS + 1, WIDTHS[key]
        cues = self.rng.integers(SPACES[key][1].n, size=np.prod(shape))
        shown = np.eye(3)[cues]
        if key == "copier":
            shown = {"cue": cues, "noise": self.rng.uniform(-1, 1, (len(cues), 1))}
        columns = policy.spaces.observations.encode(shown)
        choice = policy.act(columns, [], None, False)
        steps = {
            "actions": choice.actions,
            "action_logp": choice.logp,
            "rewards": np.float32(PAY[key]) * (choice.actions == cues),
            "terminated": np.ones(len(cues), bool),
            "truncated": np.zeros(len(cues), bool),
            "valid": np.ones(len(cues), bool),
        }
        fragment = {name: x.reshape(*shape, *x.shape[1:]) for name, x in columns.items()}
        return fragment | {name: x.reshape(shape)[:-1] for name, x in steps.items()}

    def sample_by_policy(self, policies, deadline):
        fragments = {key: self.ask(key, policy) for key, policy in policies.items()}
        rows = [{key: x["rewards"][row] for key, x in fragments.items()} for row in range(ROWS)]
        episodes = [rlcore.Episode(x["picker"].mean(), 1, policy_rewards=x) for x in rows]
        return api.Sampled(fragments, episodes)


class OwnReplay(api.Optimizer):
    result_keys = ("held",)

    def __init__(self, context):
        super().__init__(context)
        self.set_state({})

    def step(self):
        for key, fragment in self.workers.sample_by_policy():
            self.buffers[key].add(api.Transitions.of(fragment))
        for key, policy in self.policies.items():
            batch, ids = self.buffers[key].sample(32)
            errors = policy.learn_on_batch(batch).per_sample["td_error"]
            self.buffers[key].update_priorities(ids, errors.reshape(-1))
        self.workers.sync_weights()
        return True

    def report(self, result):
        result["held"] = {key: len(buffer) for key, buffer in self.buffers.items()}

    def get_state(self):
        arrays = {key: buffer.contents().to_arrays() for key, buffer in self.buffers.items()}
        return {f"{key}:{name}": x for key, each in arrays.items() for name, x in each.items()}

    def set_state(self, state):
        arrays = defaultdict(dict)
        for name, array in state.items():
            key, _, column = name.partition(":")
            arrays[key][column] = array
        self.buffers = {
            key: api.ReplayBuffer(
                100_000, policy.rng, priorities=api.Priorities(100_000, alpha=1, beta=1, eps=1e-3)
            )
            for key, policy in self.policies.items()
        }
        for key, columns in arrays.items():
            self.buffers[key].add(api.Transitions.from_arrays(columns))


def loss(ops, networks, batch, c):
    values = networks.run("q", batch, slice(len(batch["valid"])))["q"]
    errors = ops.gather(values, batch["actions"]) - networks.scaled(batch["rewards"])
    return api.Loss(batch.mean(errors * errors), per_sample={"td_error": ops.abs(errors)})


def quiz(name, settings, optimizer):
    return api.Algorithm(
        name=name,
        settings=settings,
        networks=lambda s, x: {"q": api.Network({"q": api.Head(x.actions.num_logits)})},
        objectives=lambda s: [api.Objective(loss, trains=["q"])],
        distribution=lambda ops, x, outputs: api.Categorical(ops, outputs["q"]),
        optimizer=optimizer,
        units=api.Units(value_heads=["q"]),
        source=Quiz,
    )


REPLAY = {"buffer_size": 4000, "learning_starts": 50, "train_batch_size": 32}
LOOPS = {
    "own": (api.Settings, OwnReplay, {}),
    "sync samples": (api.SyncSamplesSettings, api.SyncSamplesOptimizer, {"train_batch_size": 32}),
    "async samples": (
        api.AsyncSamplesSettings,
        api.AsyncSamplesOptimizer,
        {"train_batch_size": 32, "rollout_fragment_length": ROWS},
    ),
    "sync replay": (api.SyncReplaySettings, api.SyncReplayOptimizer, REPLAY),
    "async replay": (
        api.AsyncReplaySettings,
        api.AsyncReplayOptimizer,
        REPLAY | {"optimizer": {"num_replay_buffer_shards": 2}, "training_intensity": 2},
    ),
    "async gradients": (
        api.AsyncGradientsSettings,
        api.AsyncGradientsOptimizer,
        {"optimizer": {"grads_per_step": 4}},
    ),
}
QUIZ = quiz("QUIZ", api.Settings, OwnReplay)
CONFIG = {"framework": "numpy", "seed": 0, "lr": 1e-2, "timesteps_per_iteration": 2000}
CONFIG |= {"model": {"fcnet_hiddens": [16]}, "min_iter_time_s": 0}


@pytest.fixture(scope="module")
def cluster():
    rlcore.init(num_cpus=6)
    yield
    rlcore.shutdown()


@pytest.fixture(params=[0, pytest.param(2, marks=pytest.mark.ray)], ids=["here", "on workers"])
def workers(request):
    if request.param:
        request.getfixturevalue("cluster")
    return {"num_workers": request.param}


@pytest.mark.parametrize("loop", LOOPS)
def test_every_optimizer_trains_both_policies_and_resumes(loop, workers, tmp_path):
    settings, optimizer, config = LOOPS[loop]
    algorithm = quiz("QUIZ", settings, optimizer)
    with rlcore.build(algorithm, CONFIG | config | workers) as trainer:
        result = [trainer.train() for _ in range(4)][-1]
        assert trainer.evaluate(8)["policy_reward_mean"] == PAY
        weights = {key: policy.get_weights() for key, policy in trainer.policies.items()}
        trainer.save(tmp_path)
    # Sampling from scaled values is far from greedy, and still far better than chance.
    assert 0.4 < result["policy_reward_mean"]["picker"] < 1
    assert 55 < result["policy_reward_mean"]["copier"] < 100
    assert result["episodes_total"] * sum(WIDTHS.values()) == result["timesteps_total"]
    assert list(result["info"]["learner"]) == list(SPACES)

    with rlcore.restore(tmp_path, algorithm=algorithm) as trainer:
        np.testing.assert_equal({k: x.get_weights() for k, x in trainer.policies.items()}, weights)
        later = trainer.train()
        assert {x.timestep for x in trainer.policies.values()} == {later["timesteps_total"]}
    assert later["timesteps_total"] == result["timesteps_total"] + later["timesteps_this_iter"]
    assert later["info"]["num_updates"] > result["info"]["num_updates"]
    if loop == "own":
        assert sum(later["held"].values()) == later["timesteps_total"]


def test_each_policy_has_its_own_scale_and_is_served_by_id(tmp_path):
    with rlcore.build(QUIZ, CONFIG) as trainer:
        trainer.train()
        assert {k: x.value_scale for k, x in trainer.policies.items()} == pytest.approx(PAY)
        assert trainer.compute_single_action([0, 0, 1], policy_id="picker", explore=False) == 2
        with pytest.raises(rlcore.ConfigError, match="several policies: 'picker', 'copier'"):
            trainer.get_policy()
        trainer.save(tmp_path)
    copier = rlcore.load_policy(tmp_path, algorithm=QUIZ, policy_id="copier")
    assert [copier.compute_single_action({"cue": x, "noise": [0]}) for x in (0, 1)] == [0, 1]
    with pytest.raises(rlcore.ConfigError, match="no policy 'copy', only 'picker', 'copier'"):
        rlcore.load_policy(tmp_path, algorithm=QUIZ, policy_id="copy")


def test_a_run_stops_on_one_policys_return_and_logs_both(tmp_path):
    results = rlcore.run(QUIZ, CONFIG, {"policy_reward_mean/copier": 60}, out=tmp_path / "run")
    logged = json.loads((tmp_path / "run" / "result.jsonl").read_text().splitlines()[-1])
    assert logged["policy_reward_mean"] == results[-1]["policy_reward_mean"]
    assert logged["policy_reward_mean"]["copier"] >= 60


@pytest.mark.parametrize("key", ["policy_reward_mean/v1.2", "info.learner.v1.2.cur_lr"])
def test_a_stop_finds_a_policy_whose_id_has_a_dot(key, monkeypatch):
    for table in (SPACES, WIDTHS, PAY):
        monkeypatch.setitem(table, "v1.2", table["picker"])
    results = rlcore.run(QUIZ, CONFIG, {key: 0, "training_iteration": 50})
    assert len(results) < 50


def test_an_optimizer_for_one_policy_is_refused_by_name():
    class Single(api.Optimizer):
        def step(self):
            self.policy.learn_on_batch(self.workers.sample()[0])

    with (
        rlcore.build(quiz("QUIZ", api.Settings, Single), CONFIG) as trainer,
        pytest.raises(rlcore.ConfigError, match="must call workers.sample_by_policy"),
    ):
        trainer.train()


def test_a_checkpoint_with_other_policies_is_refused(tmp_path):
    with rlcore.build(QUIZ, CONFIG) as trainer:
        trainer.save(tmp_path)
    with (
        rlcore.build(testing.REFERENCE, CONFIG, testing.MatchEnv) as trainer,
        pytest.raises(rlcore.CheckpointError, match="holds the policies"),
    ):
        trainer.restore(tmp_path)

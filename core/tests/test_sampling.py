import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rlcore
from rlcore._builtin.batching import Batcher
from rlcore._data.fragments import pack, unpack
from rlcore.api import StochasticSampling
from rlcore.testing import REFERENCE, RandomEnv


class Counter(gymnasium.Env):
    """Observes (episode, step) in one reused array. Odd episodes are truncated."""

    observation_space = spaces.Box(0, 1e6, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length, copies_last=False):
        self.copies_last = copies_last
        self.length, self.shown = length, np.array([-1, 0], np.float32)

    def reset(self, *, seed=None, options=None):
        self.shown[:] = self.shown[0] + 1, 0
        return self.shown, {}

    def step(self, action):
        self.shown[1] += 1
        ended, odd = self.shown[1] == self.length, self.shown[0] % 2 == 1
        shown = self.shown.copy() if ended and self.copies_last else self.shown
        return shown, 3 * self.shown[1], ended and not odd, ended and odd, {"n": self.length}


LENGTHS = [1, 3, 7]


def vector(mode):
    def make():
        # Gymnasium's same-step mode resets before it has copied the last observation.
        creators = [lambda n=n: Counter(n, mode is AutoresetMode.SAME_STEP) for n in LENGTHS]
        return SyncVectorEnv(creators, autoreset_mode=mode, copy=False)

    return make


LAYOUTS = {
    "separate": lambda config: Counter(LENGTHS[config.vector_index]),
    **{mode.name: vector(mode) for mode in AutoresetMode},
}


def build(env, **config):
    defaults = {"framework": "numpy", "seed": 0, "num_envs_per_worker": 3}
    return rlcore.build(REFERENCE, defaults | config, env)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("length", [1, 5])
def test_every_autoreset_mode_gives_the_same_transitions(layout, length):
    seen = [[] for _ in LENGTHS]
    with build(LAYOUTS[layout], rollout_fragment_length=length) as trainer:
        for _ in range(80 // length):
            (f,) = trainer.workers.sample()
            for t, env in zip(*f["valid"].nonzero(), strict=True):
                flags = [f[key][t, env] for key in ("episode_start", "terminated", "truncated")]
                row = [*f["obs"][t, env], *f["obs"][t + 1, env], f["rewards"][t, env], *flags]
                seen[env].append(row)
        assert trainer.get_policy().timestep == sum(map(len, seen))
        summary = trainer.workers.episodes.summary()
    for rows, n in zip(seen, LENGTHS, strict=True):
        expected = [
            [e, s, e, s + 1, 3 * (s + 1), s == 0, s + 1 == n and e % 2 == 0, s + 1 == n and e % 2]
            for e, s in (divmod(i, n) for i in range(len(rows)))
        ]
        assert len(rows) > 20
        assert rows == expected
    assert summary["episodes_total"] == sum(len(r) // n for r, n in zip(seen, LENGTHS, strict=True))
    assert (summary["episode_reward_min"], summary["episode_reward_max"]) == (3, 84)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_learner_sees_what_the_recurrent_actor_saw(layout, backend):
    lstm = {"use_lstm": True, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
    model = {**lstm, "max_seq_len": 4, "lstm_cell_size": 8, "vf_share_layers": False}
    with build(
        LAYOUTS[layout], framework=backend, model=model, rollout_fragment_length=10
    ) as trainer:
        policy = trainer.get_policy()
        rng = np.random.default_rng(0)
        policy.set_weights(
            {k: rng.normal(0, 0.3, x.shape) for k, x in policy.get_weights().items()}
        )
        trainer.workers.sync_weights()
        for _ in range(3):
            (fragment,) = trainer.workers.sample()
        valid, found = fragment["valid"], policy.evaluate_batch(fragment)
        _, learned = policy.compute_gradients(fragment)
    for rows in (slice(-1), slice(1, None)):
        np.testing.assert_allclose(
            found["vf_preds"][rows][valid], fragment["vf_preds"][rows][valid], atol=1e-5
        )
    np.testing.assert_allclose(
        found["action_logp"][valid], fragment["action_logp"][valid], atol=1e-5
    )
    advantages = learned.per_sample["advantages"]
    expected = -(fragment["action_logp"] * advantages)[valid].mean()
    assert learned.metrics["policy_loss"] == pytest.approx(expected, rel=1e-5)
    starts = fragment["episode_start"]
    assert starts[1:].any()
    assert not fragment["previous"][starts].any()
    assert fragment["previous"][1:][valid].any(axis=-1).all()
    assert not any(fragment[f"state/{i}"][starts[::4]].any() for i in range(4))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shared", [False, True])
def test_what_waits_for_the_fragments_end_is_what_each_step_would_give(layout, shared):
    config = {"rollout_fragment_length": 200, "observation_filter": "MeanStdFilter"}
    with build(LAYOUTS[layout], model={"vf_share_layers": shared}, **config) as trainer:
        policy = trainer.get_policy()
        rng = np.random.default_rng(0)
        noisy = {k: rng.normal(0, 0.1, x.shape) ** 2 for k, x in policy.get_weights().items()}
        policy.set_weights(noisy)
        trainer.workers.sync_weights()
        (fragment,) = trainer.workers.sample()
        policy.set_weights(noisy)
        valid, found = fragment["valid"], policy.evaluate_batch(fragment)
    for name, rows in [
        ("action_logp", slice(None)),
        ("vf_preds", slice(-1)),
        ("vf_preds", np.s_[1:]),
    ]:
        np.testing.assert_allclose(found[name][rows][valid], fragment[name][rows][valid], atol=1e-5)


class SureOfItself(StochasticSampling):
    def act(self, distribution, timestep, rng):
        actions, logp = super().act(distribution, timestep, rng)
        return actions, logp * 0 - 7


def test_a_variant_of_sampling_reports_its_own_probabilities():
    with build(RandomEnv, exploration_config={"type": SureOfItself}) as trainer:
        assert (trainer.workers.sample()[0]["action_logp"] == -7).all()


def test_rows_that_are_not_valid_add_nothing_to_the_loss(backend):
    with build(RandomEnv, framework=backend, model={"use_lstm": True, "max_seq_len": 5}) as trainer:
        (fragment,) = trainer.workers.sample()
        clean, _ = trainer.get_policy().compute_gradients(fragment)
        invalid = ~fragment["valid"]
        assert invalid.any()
        fragment["rewards"][invalid], fragment["actions"][invalid] = 1e3, 1
        dirty, _ = trainer.get_policy().compute_gradients(fragment)
    np.testing.assert_equal(dirty, clean)


@pytest.mark.parametrize(("clip", "largest"), [(True, 1), (4.5, 4.5)])
def test_rewards_are_clipped_for_the_learner_but_not_in_results(clip, largest):
    with build(lambda: Counter(3), clip_rewards=clip) as trainer:
        assert trainer.workers.sample()[0]["rewards"].max() == largest
        assert trainer.train()["episode_reward_mean"] == 18


def test_every_environment_has_its_own_random_stream():
    with build(RandomEnv) as trainer:
        assert len(np.unique(trainer.workers.sample()[0]["obs"][0], axis=0)) == 3


def test_fake_sampler_resends_one_fragment_and_counts_it():
    with build(RandomEnv, fake_sampler=True, compress_observations=True) as trainer:
        first, second = (trainer.workers.sample()[0] for _ in range(2))
        np.testing.assert_equal(first, second)
        assert trainer.get_policy().timestep == 2 * first["valid"].sum()


def test_packed_fragments_are_small_and_join_into_batches_without_loss():
    fragments = [
        {"obs": np.full((3, 3, 900), i, np.uint8), "valid": np.arange(6).reshape(2, 3) + 10 * i}
        for i in range(4)
    ]
    assert len(pack(fragments[0])["obs"].data) < 200
    np.testing.assert_equal(unpack(pack(fragments[1])), fragments[1])
    batcher = Batcher(4)
    batches = [batch for fragment in fragments for batch in batcher.add(pack(fragment))]
    assert [batch["obs"].shape for batch in batches] == [(3, 4, 900)] * 3
    for key in ("obs", "valid"):
        joined = [
            np.concatenate([part[key] for part in parts], 1) for parts in (batches, fragments)
        ]
        np.testing.assert_equal(*joined)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_callbacks_add_metrics_from_the_last_info(layout):
    class Mine(rlcore.Callbacks):
        def on_episode_end(self, episode):
            episode.custom_metrics["gap"] = episode.info["n"] - episode.length
            episode.custom_metrics["n"] = episode.info["n"]

        def on_train_result(self, *, result, **_):
            result["mine"] = 7

    with build(LAYOUTS[layout], callbacks=Mine) as trainer:
        result = trainer.train()
        assert trainer.evaluate(3)["custom_metrics"]["n_mean"] == pytest.approx(11 / 3)
    metrics = result["custom_metrics"]
    assert (metrics["gap_min"], metrics["gap_max"], metrics["n_max"], result["mine"]) == (
        0,
        0,
        7,
        7,
    )

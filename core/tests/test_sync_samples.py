import numpy as np
import pytest

import rlcore
from rlcore._builtin.batching import Minibatches
from rlcore.api import (
    Algorithm,
    Loss,
    Objective,
    SyncSamplesOptimizer,
    SyncSamplesSettings,
    actor_critic,
    resolve_settings,
)
from rlcore.testing import REFERENCE, RandomEnv, check_learning, first_batches


def reinforce(ops, networks, batch, coefficients):
    outputs = networks.run("policy", batch, slice(batch["valid"].shape[0]))
    log_probs = networks.distribution(outputs).log_prob(batch["actions"])
    return Loss(-batch.mean(log_probs * batch["rewards"]))


REINFORCE = Algorithm(
    name="REINFORCE",
    settings=SyncSamplesSettings,
    networks=actor_critic,
    objectives=lambda settings: [Objective(reinforce, trains=["policy"])],
    optimizer=SyncSamplesOptimizer,
)
CONFIG = {
    "env": RandomEnv,
    "framework": "numpy",
    "seed": 0,
    "num_envs_per_worker": 4,
    "train_batch_size": 64,
}


def numbered_batch(rows, width, chunk=None, share=0.7):
    """Every cell holds its own place, 100 * row + env."""
    places = 100 * np.arange(rows + 1)[:, None] + np.arange(width)
    valid = np.random.default_rng(0).random((rows, width)) < share
    batch = {"obs": places[..., None], "actions": places[:-1], "valid": valid}
    return batch | ({"state/0": places[::chunk, :, None]} if chunk else {})


@pytest.mark.parametrize("chunk", [None, 1, 4, 5, 30])
@pytest.mark.parametrize("size", [1, 7, 20, 1000])
def test_a_pass_deals_every_valid_step_once_in_minibatches_of_one_shape(size, chunk):
    batch = numbered_batch(10, 6, chunk)
    dealt = list(Minibatches(batch, size, chunk or 20).shuffled(np.random.default_rng(0)))
    seen = np.concatenate([part["actions"][part["valid"]] for part in dealt])
    assert sorted(seen) == sorted(batch["actions"][batch["valid"]])
    assert len({str({key: x.shape for key, x in part.items()}) for part in dealt}) == 1
    for part in dealt:
        assert part["valid"].any()
        assert part["valid"].size <= max(size, min(chunk or 1, 10))
        np.testing.assert_array_equal(part["obs"][..., 0], part["actions"])


def test_a_sequence_starts_at_its_stored_state_and_keeps_its_order():
    for part in Minibatches(numbered_batch(10, 6, 4), 12, 4).shuffled(np.random.default_rng(0)):
        assert part["valid"].shape == (4, 3)
        expected = part["state/0"][..., 0] + 100 * np.arange(4)[:, None]
        np.testing.assert_array_equal(part["actions"][part["valid"]], expected[part["valid"]])


def test_no_minibatch_is_left_with_only_a_remainder():
    minibatches = Minibatches(numbered_batch(11, 3, share=1), 16, 20)
    assert [x["valid"].sum() for x in minibatches.shuffled(np.random.default_rng(0))] == [11] * 3


def test_each_pass_has_another_order():
    minibatches, rng = Minibatches(numbered_batch(10, 6), 8, 20), np.random.default_rng(0)
    first, second = (set(next(minibatches.shuffled(rng))["actions"].flat) for _ in range(2))
    assert first != second


@pytest.mark.parametrize("chunk", [None, 4])
def test_a_batch_with_no_valid_step_gives_no_minibatch(chunk):
    minibatches = Minibatches(numbered_batch(4, 2, chunk, share=0), 4, 4)
    assert not list(minibatches.shuffled(np.random.default_rng(0)))


@pytest.mark.parametrize("size", [None, 24])
@pytest.mark.parametrize("stacks", [1, 100])
def test_an_iteration_trains_on_each_fresh_step_once_a_pass(size, stacks):
    config = {"minibatch_size": size, "num_epochs": 3, "num_multi_gpu_tower_stacks": stacks}
    with rlcore.build(REINFORCE, CONFIG | config) as trainer:
        for _ in range(2):
            result = trainer.train()
            assert 32 <= result["timesteps_this_iter"] <= 64
            assert result["info"]["num_steps_trained"] == 3 * result["timesteps_total"]
            assert result["info"]["policy_lag"]["max"] == 0


def test_a_whole_batch_is_whole_fragments_with_their_last_observations():
    (batch,) = first_batches(REINFORCE, CONFIG | {"rollout_fragment_length": 6})
    assert (batch["valid"].shape, batch["obs"].shape) == ((6, 12), (7, 12, 3))


def test_the_fragment_length_follows_the_batch_size_also_after_a_restore(tmp_path):
    assert (
        resolve_settings(SyncSamplesSettings, CONFIG, {"num_workers": 3}).rollout_fragment_length
        == 6
    )
    with rlcore.build(REINFORCE, CONFIG) as trainer:
        assert trainer.settings.rollout_fragment_length == 16
        trainer.save(tmp_path)
    with rlcore.restore(
        tmp_path, {"num_envs_per_worker": 8}, trust=True, algorithm=REINFORCE
    ) as trainer:
        assert trainer.settings.rollout_fragment_length == 8


@pytest.mark.parametrize("length", [0, -1, 1.5, "long", True, None, [4], float("inf")])
def test_an_impossible_fragment_length_is_refused(length):
    with pytest.raises(rlcore.ConfigError, match=r"rollout_fragment_length.*whole number, or auto"):
        resolve_settings(SyncSamplesSettings, {"rollout_fragment_length": length})


def test_a_restore_drops_what_was_sampled_with_other_weights(tmp_path):
    with rlcore.build(REINFORCE, CONFIG | {"rollout_fragment_length": 8}) as trainer:
        trainer.save(tmp_path)
        assert not trainer.optimizer.step()
        trainer.restore(tmp_path)
        assert [trainer.optimizer.step() for _ in range(2)] == [False, True]


def test_settings_of_another_optimizer_are_refused():
    with pytest.raises(rlcore.ConfigError, match="SyncSamplesSettings"):
        rlcore.build(REFERENCE.with_updates(optimizer="SyncSamplesOptimizer"), CONFIG)


def test_it_learns_from_compressed_fragments():
    config = CONFIG | {"env": "rlcore.testing:MatchEnv", "compress_observations": True, "lr": 0.01}
    check_learning(REINFORCE, config | {"sgd_minibatch_size": 16}, 0.9, 5000)

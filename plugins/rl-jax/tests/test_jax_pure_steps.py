"""Acting and updating inside `jax.jit` and `lax.scan`, on public names alone."""

from functools import partial

import jax
import numpy as np
import pytest
from jax import lax

import rlcore
from rlcore import api, testing
from rlcore.testing import REFERENCE

CONFIG = {"env": testing.RandomEnv, "framework": "jax", "seed": 0, "num_envs_per_worker": 3}
CONFIG |= {"rollout_fragment_length": 6, "train_batch_size": 18, "timesteps_per_iteration": 1}
LSTM = {"use_lstm": True, "lstm_cell_size": 4, "lstm_use_prev_action": True, "fcnet_hiddens": [8]}


def test_a_scan_of_the_acting_step_gives_the_policys_own_values():
    config = CONFIG | {"model": LSTM, "observation_filter": "MeanStdFilter", "framework": "numpy"}
    (batch,) = testing.first_batches(REFERENCE, config)
    with rlcore.build(REFERENCE, config | {"framework": "jax"}) as trainer:
        trainer.train()
        policy = trainer.get_policy()
        ops = policy.update_step.ops

        def step(weights, state, row):
            state = [x * ~row["episode_start"][:, None] for x in state]
            heads, state = policy.acting_step(ops, weights, row, state)
            return state, policy.algorithm.distribution(ops, policy.spaces, heads).log_prob(
                row["actions"]
            )

        rows = {key: batch[key][:6] for key in ("obs", "previous", "episode_start", "actions")}
        first = [batch["state/0"][0], batch["state/1"][0]]
        run = jax.jit(lambda weights: lax.scan(partial(step, weights), first, rows)[1])
        expected = policy.evaluate_batch(batch)["action_logp"]
        for weights in (
            policy.acting_weights(),
            policy.update_step.weights(policy.begin_updates(1)[0]),
        ):
            np.testing.assert_allclose(run(weights), expected, atol=1e-6)
    assert np.ptp(expected) > 1e-4


def delayed(settings):
    """A second objective, in every other update."""
    (main,) = REFERENCE.objectives(settings)
    return [main, api.Objective(main.loss, main.trains, name="second", every=2)]


def test_a_scan_of_updates_leaves_the_policy_as_its_own_updates_do():
    algorithm = REFERENCE.with_updates(objectives=delayed)
    batches = testing.first_batches(algorithm, CONFIG | {"framework": "numpy"}, 4)
    with (
        rlcore.build(algorithm, CONFIG) as ours,
        rlcore.build(algorithm, CONFIG | {"framework": "numpy"}) as theirs,
    ):
        policy, reference = ours.get_policy(), theirs.get_policy()
        expected = reference.learn_on_batches(batches)

        def period(state, inputs):
            found = []
            for made in range(2):
                given = jax.tree.map(lambda x, made=made: x[made], inputs)
                changed, (metrics, _) = policy.update_step.turn(state, given, made)
                state, found = state | changed, [*found, metrics]
            return state, found

        state, numbers = policy.begin_updates(4)
        stacked = jax.tree.map(lambda *rows: np.stack(rows), *map(api.as_floats, batches))
        inputs = jax.tree.map(lambda x: x.reshape(2, 2, *x.shape[1:]), (stacked, numbers))
        state, found = jax.jit(partial(lax.scan, period))(state, inputs)
        metrics = [np.asarray(rows[i]) for i in range(2) for rows in found]
        steps = [x["valid"].sum() for x in batches]

        with pytest.raises(rlcore.NonFiniteError):
            policy.end_updates(state, [*metrics[:3], metrics[3] * np.nan], steps)
        assert policy.num_updates == 0
        for mine, other in zip(policy.end_updates(state, metrics, steps), expected, strict=True):
            assert mine.metrics == pytest.approx(other.metrics, abs=1e-4)
        assert (policy.num_updates, policy.num_steps_trained) == (4, reference.num_steps_trained)
        for name, x in reference.get_weights().items():
            np.testing.assert_allclose(policy.get_weights()[name], x, atol=1e-4, err_msg=name)

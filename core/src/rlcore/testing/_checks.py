"""Checks for any algorithm. Each takes its name or record, and a config that holds `env`."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rlcore._base.types import Array, Columns
from rlcore._training.trainer import Trainer, build
from rlcore.interfaces.policy import StagedBatch, TrainablePolicy


def _local(algorithm: Any, config: Mapping[str, Any], **changes: Any) -> Trainer:
    return build(algorithm, {"seed": 0, **config, "num_workers": 0, **changes})


def check_learning(
    algorithm: Any,
    config: Mapping[str, Any],
    min_reward: float,
    max_timesteps: int,
    *,
    greedy_episodes: int = 0,
) -> dict[str, Any]:
    """Train until the mean return of a full window reaches `min_reward`; return that result.

    With `greedy_episodes`, judge by a greedy evaluation after each iteration instead.
    """
    best = -np.inf
    with build(algorithm, {"seed": 0, **config}) as trainer:
        result: dict[str, Any] = {"timesteps_total": 0}
        while result["timesteps_total"] < max_timesteps:
            result = trainer.train()
            if greedy_episodes:
                result["evaluation"] = trainer.evaluate(greedy_episodes)
                best = max(best, result["evaluation"]["episode_reward_mean"])
            elif (
                result["episodes_in_window"] == trainer.settings.metrics_num_episodes_for_smoothing
            ):
                best = max(best, result["episode_reward_mean"])
            if best >= min_reward:
                return result
    raise AssertionError(f"The return reached {best}, not {min_reward}, in {max_timesteps} steps.")


def check_single_actions(trainer: Trainer) -> None:
    """Every way of asking a trainer or its policy for one action gives one in the action space."""
    policy = trainer.get_policy()
    observations, actions = copy.deepcopy((policy.observation_space, policy.action_space))
    observations.seed(0)
    actions.seed(0)
    initial = policy.get_initial_state()
    for call in (trainer.compute_single_action, trainer.compute_action, policy.compute_action):
        for explore in (True, False):
            obs = observations.sample()
            if policy.spaces.observations.has_mask:
                obs["action_mask"] = np.ones_like(obs["action_mask"])
            if not initial:
                assert actions.contains(call(obs, explore=explore))
            action, state, extra = call(obs, initial, actions.sample(), 1.0, explore=explore)
            assert actions.contains(action), f"{action!r} is not in {actions}"
            assert [x.shape for x in state] == [x.shape for x in initial]
            assert isinstance(extra["action_logp"], float)
            assert all(np.isfinite(value).all() for value in extra.values())


class _EnoughError(Exception):
    pass


def first_batches(algorithm: Any, config: Mapping[str, Any], count: int = 1) -> list[Columns]:
    """Copies of the first batches that the algorithm's optimizer gives its policy."""
    batches: list[Columns] = []
    with _local(algorithm, config) as trainer, suppress(_EnoughError):
        policy: Any = trainer.get_policy()
        stage = policy.stage

        def keep(batch: Mapping[str, Array]) -> StagedBatch:
            batches.append(copy.deepcopy(dict(batch)))
            if len(batches) == count:
                raise _EnoughError
            staged: StagedBatch = stage(batch)
            return staged

        policy.stage = keep
        policy.learn_on_batches = partial(TrainablePolicy.learn_on_batches, policy)
        for _ in range(1000):
            trainer.train()
        raise AssertionError(f"1,000 iterations gave only {len(batches)} batches.")
    return batches


def _assert_close(
    found: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float, what: str
) -> None:
    assert found.keys() == expected.keys(), f"{what}: {sorted(found)} against {sorted(expected)}"
    for name, value in expected.items():
        np.testing.assert_allclose(
            found[name], value, tolerance, tolerance, equal_nan=False, err_msg=f"{what}: {name}"
        )


def _outcome(trainer: Trainer, batch: Columns, updates: int) -> dict[str, Mapping[str, Any]]:
    with trainer:
        policy = trainer.get_policy()
        before = policy.get_weights()
        gradients, learned = policy.compute_gradients(batch)
        assert any(np.any(x) for x in gradients.values()), "Every gradient is zero."
        for _ in range(updates):
            policy.learn_on_batch(batch)
        return {
            "first weights": before,
            "metrics": learned.metrics,
            "per-sample values": learned.per_sample,
            "gradients": gradients,
            f"weights after {updates} updates": policy.get_weights() if updates else {},
        }


def check_backend_parity(
    algorithm: Any,
    config: Mapping[str, Any],
    backends: Sequence[str],
    *,
    updates: int = 10,
    tolerance: float = 1e-4,
) -> None:
    """From one seed and batch, the backends give the same loss, gradients and new weights."""
    assert len(set(backends)) > 1, f"Parity needs two different backends, not {backends}."
    (batch,) = first_batches(algorithm, {**config, "framework": backends[0]})
    first, *others = (
        _outcome(_local(algorithm, config, framework=name), batch, updates) for name in backends
    )
    for name, outcome in zip(backends[1:], others, strict=True):
        for what, values in outcome.items():
            _assert_close(values, first[what], tolerance, f"{name} against {backends[0]}, {what}")


def check_shard_equivalence(
    algorithm: Any,
    config: Mapping[str, Any],
    counts: Sequence[int] = (2, 3),
    *,
    fake_gpus: bool = True,
    tolerance: float = 1e-5,
) -> None:
    """Several devices give one device's gradients, though their shards' valid steps differ."""
    (batch,) = first_batches(algorithm, {**config, "num_gpus": 0})
    rows, width = batch["valid"].shape
    assert width >= max(counts), f"A batch of {width} sequences cannot fill {max(counts)} devices."
    batch["valid"][rows // 2 :, : max(width // 4, 1)] = 0
    one = _outcome(_local(algorithm, config, num_gpus=0), batch, 0)
    for count in counts:
        trainer = _local(algorithm, config, num_gpus=count, _fake_gpus=fake_gpus)
        assert len(trainer.get_policy().devices) == count
        for what, values in _outcome(trainer, batch, 0).items():
            _assert_close(values, one[what], tolerance, f"{count} devices against one, {what}")

"""The n-step Q-learning loss, and the workers' part of it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from rlcore.api import (
    Array,
    Batch,
    Columns,
    Loss,
    Networks,
    Ops,
    Policy,
    Tensor,
    Units,
    is_observation,
    n_step_returns,
    numpy_ops,
)
from rlcore_apex.config import QLearningSettings
from rlcore_apex.network import best_of, q_of
from rlcore_apex.values import LARGEST_REWARD, Form, projected, slope_of_compressed

_NOW, _NEXT = slice(0, 1), slice(1, 2)
_ROUNDING = 1e-4
UNITS = Units(value_heads=["advantages", "value"], size=5.0)
_PLAIN = Form(compresses=False, atoms=None)


def loss_for(settings: QLearningSettings) -> Callable[..., Loss]:
    is_huber, form = settings.td_error_loss_fn == "huber", Form.of(settings)
    return partial(q_loss, double_q=settings.double_q, huber=is_huber, form=form)


def units_for(settings: QLearningSettings) -> Units:
    """Atoms that are given in the user's units need no scale."""
    if settings.num_atoms == 1:
        return UNITS
    return Units() if settings.support else replace(UNITS, reach=LARGEST_REWARD)


def _learned(ops: Ops, outputs: Mapping[str, Tensor], actions: Tensor) -> Tensor:
    """The row [T, B, K] of one action."""
    x = outputs["learned"]
    others = ops.to_float(actions)[..., None] - ops.constant(np.arange(x.shape[2], dtype="f"), x)
    return ops.sum(x * ops.relu(1.0 - ops.abs(others))[..., None], 2)


def q_loss(
    ops: Ops,
    networks: Networks,
    batch: Batch,
    c: Mapping[str, Tensor],
    *,
    double_q: bool,
    huber: bool = False,
    form: Form = _PLAIN,
) -> Loss:
    rater = networks.run("q", batch, _NEXT, target=True)
    chooser = networks.run("q", batch, _NEXT, frozen=True) if double_q else rater
    best = networks.distribution(chooser).mode()
    returns, discounts = networks.scaled(batch["returns"]), batch["discounts"]
    targets = returns + discounts * q_of(ops, rater, best)

    now = networks.run("q", batch, _NOW, noisy=True)
    q = q_of(ops, now, batch["actions"])
    errors = ops.stop_gradient(q) - targets
    if form.compresses:
        # The mean of compressed targets would not be the compressed mean, and would shun risk.
        errors = errors * slope_of_compressed(ops, ops.stop_gradient(q))
    if form.atoms is None:
        learned = q if form.is_plain else _learned(ops, now, batch["actions"])[..., 0]
        # Written around its slope, which keeps the backward pass short.
        slope = ops.clip(errors, -1.0, 1.0) if huber else errors
        losses = slope * (learned - ops.stop_gradient(learned) + (errors - 0.5 * slope))
    else:
        places = returns[..., None] + discounts[..., None] * form.returns(q, ops)
        masses = ops.exp(_learned(ops, rater, best))
        wanted = projected(ops, form.stored(ops, places), masses, form.atoms)
        losses = -ops.sum(wanted * _learned(ops, now, batch["actions"]), -1)
    return Loss(
        batch.mean(batch["weights"] * losses),
        {
            "mean_q": networks.unscaled(batch.mean(q)),
            "mean_td_error": networks.unscaled(batch.mean(errors)),
        },
        {"td_error": errors},
    )


def is_preferred(fragment: Columns, actions: int) -> Array:
    """Whether each action's probability lay nearer to 1 than to that of a blind pick.

    An exploring action's never does, nor does any while the network is new and mostly overruled.
    """
    mask = fragment.get("obs/action_mask")
    choices = actions if mask is None else np.count_nonzero(mask[:-1], axis=-1)
    found: Array = 2 * np.exp(fragment["action_logp"]) + _ROUNDING > 1 + 1 / np.maximum(choices, 1)
    return found


def n_step_transitions(fragment: Columns, policy: Policy) -> Columns:
    """Keep what the loss reads, and add n-step returns and perhaps first priorities."""
    settings, actions, valid = policy.settings, fragment["actions"], fragment["valid"]
    arrays = {key: fragment[key] for key in ("rewards", "terminated", "valid")}
    if "action_logp" in fragment and not settings.n_step_through_exploration:
        arrays["joins"] = is_preferred(fragment, policy.spaces.actions.num_logits)
    returns, discounts, n_steps = policy.compute(
        n_step_returns, arrays, gamma=settings.gamma, n=settings.n_step
    )
    kept = {key: x for key, x in fragment.items() if is_observation(key)}
    if "state/0" in fragment:
        memory = "state/", "episode_start", "previous"
        kept |= {key: x for key, x in fragment.items() if key.startswith(memory)}
    kept |= {"actions": actions, "valid": valid, "rewards": fragment["rewards"]}
    kept |= {"returns": returns, "discounts": discounts, "n_steps": n_steps}
    if settings.prioritized_replay and settings.worker_side_prioritization:
        # A worker has no target network, so its own stands in.
        q = (fragment if "q_values" in fragment else policy.evaluate_batch(fragment))["q_values"]
        rows, envs = np.arange(len(valid))[:, None], np.arange(valid.shape[1])
        targets = returns + discounts * best_of(q)[rows + n_steps, envs]
        taken, scale = q[rows, envs, actions], policy.value_scale
        slope = slope_of_compressed(numpy_ops, taken / scale) if settings.use_h_function else 1
        kept["priorities"] = np.abs(taken - targets) * slope / scale
    return kept

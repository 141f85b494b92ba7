"""Advantages: estimated on the workers, and standardised by their spread over several batches.

A minibatch's own spread would shrink just those that hold a rare large reward, and the policy would
follow what usually happens in place of the mean.
"""

from collections.abc import Mapping

import numpy as np

from rlcore.api import Batch, Columns, Networks, Ops, Policy, Tensor, gae
from rlcore_ppo.config import PPOSettings

_TRUSTED = 0.5
"""The explained variance from which the values alone may steer the policy."""
_NEWEST = 0.1
"""The latest batch's share in the running variance."""
_WIDEST = 10.0
"""A minibatch's standardised advantages have at most this deviation."""


def add_advantages(fragment: Columns, policy: Policy) -> Columns:
    """Add `advantages` and `value_targets`, from the values that were recorded while acting."""
    valid, settings = fragment["valid"], policy.settings
    arrays = {key: fragment[key].astype(np.float32) for key in ("terminated", "valid")}
    arrays |= {"rewards": fragment["rewards"], "values": fragment["vf_preds"]}
    targets, advantages = policy.compute(
        gae, arrays, gamma=settings.gamma, lambda_=settings.lambda_
    )
    spread = targets[valid].var(dtype=np.float64) if valid.any() else 0.0
    explained = max(1 - advantages[valid].var(dtype=np.float64) / spread, -1) if spread else 0
    is_scaled = settings.reward_filter == "auto"
    if is_scaled and explained < _TRUSTED and not fragment["rewards"][valid].any():
        # They hold only the values' errors, which standardising would make as loud as a reward.
        advantages = np.zeros_like(advantages)
    return fragment | {
        "advantages": advantages,
        "value_targets": targets,
        "vf_explained_var": np.full(valid.shape, explained, np.float32),
    }


def centre_advantages(batch: Columns, settings: PPOSettings) -> Columns:
    """Give the valid steps' advantages mean 0, and add their spread. A lone step keeps its own."""
    counted = batch["advantages"][batch["valid"] != 0].astype(np.float64)
    mean = float(counted.sum()) / len(counted) if len(counted) > 1 else 0.0
    counted -= mean
    deviation = (float(counted @ counted) / max(len(counted), 1)) ** 0.5
    spread = np.full(batch["valid"].shape, deviation, np.float32)
    return batch | {"advantages": batch["advantages"] - mean, "advantage_std": spread}


def standardised(
    ops: Ops, networks: Networks, batch: Batch, running: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The advantages over a unit, that unit, and their own deviation, all in scaled returns."""
    own = networks.scaled(batch["advantage_std"][0, 0])
    unit = ops.where(running > 0, ops.maximum(running, own * (1 / _WIDEST)), own) + 1e-8
    return networks.scaled(batch["advantages"]) / unit, unit, own


def follow_spread(state: Mapping[str, float], metrics: Mapping[str, float]) -> Mapping[str, float]:
    share = _NEWEST if (before := state["advantage_scale"]) else 1.0
    return {"advantage_scale": ((1 - share) * before**2 + share * metrics["advantage_var"]) ** 0.5}

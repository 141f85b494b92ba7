"""Advantages: estimated on the workers, and standardised in each minibatch."""

import numpy as np

from rlcore.api import Columns, Policy, gae, numpy_ops
from rlcore_ppo.config import PPOSettings

_TRUSTED = 0.5
"""The explained variance from which the values alone may steer the policy."""


def add_advantages(fragment: Columns, policy: Policy) -> Columns:
    """Add `advantages` and `value_targets`, from the values that were recorded while acting."""
    valid = fragment["valid"]
    targets, advantages = gae(
        numpy_ops,
        rewards=fragment["rewards"],
        values=fragment["vf_preds"],
        terminated=fragment["terminated"].astype(np.float32),
        valid=valid.astype(np.float32),
        gamma=policy.settings.gamma,
        lambda_=policy.settings.lambda_,
    )
    spread = targets[valid].var(dtype=np.float64) if valid.any() else 0.0
    explained = max(1 - advantages[valid].var(dtype=np.float64) / spread, -1) if spread else 0
    is_scaled = policy.settings.reward_filter == "auto"
    if is_scaled and explained < _TRUSTED and not fragment["rewards"][valid].any():
        # They hold only the values' errors, which standardising would make as loud as a reward.
        advantages = np.zeros_like(advantages)
    return fragment | {
        "advantages": advantages,
        "value_targets": targets,
        "vf_explained_var": np.full(valid.shape, explained, np.float32),
    }


def standardise_advantages(batch: Columns, settings: PPOSettings) -> Columns:
    """Give the valid steps' advantages mean 0 and deviation 1. A lone step keeps its own."""
    counted = batch["advantages"][batch["valid"] != 0].astype(np.float64)
    if len(counted) < 2:
        return batch
    mean = float(counted.sum()) / len(counted)
    counted -= mean
    deviation = (float(counted @ counted) / len(counted)) ** 0.5
    return batch | {"advantages": (batch["advantages"] - mean) / (deviation + 1e-8)}

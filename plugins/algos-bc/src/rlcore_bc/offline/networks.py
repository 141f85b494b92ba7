"""The networks have SAC's, TD3's and DQN's names and shapes, so that those can go on from them."""

import math
from collections.abc import Mapping

import numpy as np

from rlcore import ConfigError
from rlcore.api import (
    Batch,
    Categorical,
    Distribution,
    Gaussian,
    Head,
    Network,
    Networks,
    Ops,
    Spaces,
    Tensor,
    Units,
    policy_head,
)

CRITICS = ("q1", "q2")
NOW, NEXT = slice(0, 1), slice(1, 2)
UNITS = Units(value_heads=["q", "value"], size=5.0)
_LOGITS_AN_ADVANTAGE = 10.0
"""DQN reads the head of a Discrete policy as advantages, which are small beside the values."""
_LEAST_LOG_STD = -5.0

Coefficients = Mapping[str, Tensor]


def box_networks(spaces: Spaces, refusal: str, stddev: float) -> dict[str, Network]:
    actions = spaces.actions
    is_bounded = np.isclose(actions.low, -1) & np.isclose(actions.high, 1)
    if not (actions.is_box and (is_bounded | (actions.low == actions.high)).all()):
        raise ConfigError(refusal.format(spaces.action_space))
    actor = Network({"policy": policy_head(spaces, math.log(stddev))})
    return {"policy": actor, **dict.fromkeys(CRITICS, Network({"q": Head()}, takes_actions=True))}


def discrete_networks(spaces: Spaces) -> dict[str, Network]:
    size, shrunk = spaces.actions.num_logits, 1 / _LOGITS_AN_ADVANTAGE
    actor = Network({"advantages": Head(size, 0.01 * shrunk, lr_factor=shrunk), "value": Head()})
    return {"policy": actor, **dict.fromkeys(CRITICS, Network({"q": Head(size)}))}


def distribution(ops: Ops, spaces: Spaces, outputs: Mapping[str, Tensor]) -> Distribution:
    """For Box actions, a Gaussian whose mean tanh keeps within the bounds."""
    if spaces.actions.is_discrete:
        logits = _LOGITS_AN_ADVANTAGE * outputs["advantages"]
        return Categorical(ops, logits, outputs.get("action_mask"))
    raw, log_std = ops.split(outputs["policy"], [spaces.actions.size] * 2)
    return Gaussian(ops, ops.tanh(raw), ops.maximum(log_std, _LEAST_LOG_STD))


def rated(
    ops: Ops, networks: Networks, batch: Batch, rows: slice, actions: Tensor, target: bool = False
) -> list[Tensor]:
    """Each critic's value of the actions."""
    if networks.spaces.actions.is_discrete:
        heads = (networks.run(q, batch, rows, target=target)["q"] for q in CRITICS)
        return [ops.gather(x, actions) for x in heads]
    return [networks.run(q, batch, rows, actions=actions, target=target)["q"] for q in CRITICS]

"""The Q-network, and how its heads become action values and actions."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from rlcore import ConfigError
from rlcore.api import MASKED, Array, Categorical, Head, Network, Ops, Spaces, Tensor
from rlcore_apex.config import QLearningSettings
from rlcore_apex.values import Form


def check_discrete(spaces: Spaces) -> None:
    if not spaces.actions.is_discrete:
        raise ConfigError(
            f"DQN, APEX, R2D2 and PQN need Discrete actions, not {spaces.action_space}. Use PPO or "
            "IMPALA, or wrap the environment so that it offers a list of actions."
        )


def q_network(settings: QLearningSettings, spaces: Spaces) -> Mapping[str, Network]:
    """Without `dueling` there is no value head, and the advantages are the action values."""
    check_discrete(spaces)
    head = partial(Head, gain=0.1, hiddens=settings.hiddens, noise=settings.sigma0 * settings.noisy)
    count, atoms, form = spaces.actions.num_logits, settings.num_atoms, Form.of(settings)
    if form.is_plain:
        heads = {"advantages": head(count), "value": head(critic=True)}
    else:
        # They are not proportional to the values, so a change of scale must leave them alone.
        heads = {
            "raw_advantages": head(count * atoms, per_choice=atoms),
            "raw_value": head(atoms, per_choice=0),
        }
    heads = dict(list(heads.items())[: 1 + settings.dueling])
    return {"q": Network(heads, finish=None if form.is_plain else form.finish)}


def q_of(ops: Ops, outputs: Mapping[str, Tensor], actions: Tensor) -> Tensor:
    """The value of one action in each state."""
    chosen = ops.gather(outputs["advantages"], actions)
    return chosen + _baseline(ops, outputs) if "value" in outputs else chosen


def best_of(q_values: Array) -> Array:
    """The highest of the allowed actions' values, which may lie below `MASKED`."""
    best: Array = np.where(q_values == MASKED, -np.inf, q_values).max(axis=-1)
    return best


def _baseline(ops: Ops, outputs: Mapping[str, Tensor]) -> Tensor:
    """What turns advantages into action values (Wang et al. 2016, equation 9)."""
    advantages = outputs["advantages"]
    return outputs["value"] - ops.sum(advantages, -1) * (1 / advantages.shape[-1])


def action_values(ops: Ops, spaces: Spaces, outputs: Mapping[str, Tensor]) -> Categorical:
    """Only the differences between actions matter to a choice, so the value head is left out."""
    return Categorical(ops, outputs["advantages"], outputs.get("action_mask"))


def q_extras(ops: Ops, spaces: Spaces, outputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    q_values = outputs["advantages"]
    if "value" in outputs:
        q_values = q_values + _baseline(ops, outputs)[..., None]
    if "action_mask" in outputs:
        q_values = ops.where(outputs["action_mask"] > 0, q_values, MASKED)
    return {"q_values": q_values}

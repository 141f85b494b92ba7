"""Start a new policy from a saved one: the setting `initial_weights`."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlcore._base.errors import ConfigError
from rlcore._base.types import Weights
from rlcore._data.spaces import check_spaces
from rlcore._format.checkpoint import Checkpoint
from rlcore._policy.learning import LearningPolicy
from rlcore._policy.observation_filter import PREFIX
from rlcore._policy.reward_filter import REWARDS_PREFIX

_ADVICE = "To take what fits and start the rest afresh, set initial_weights_partial to true."


def _misfit(policy: LearningPolicy, who: str, *spaces: object) -> str | None:
    try:
        check_spaces(policy.spaces, spaces[0], spaces[1], who)
    except ConfigError as error:
        return str(error).replace("the policy was made for", "this run has")
    return None


def _nearly(theirs: Any, ours: Any) -> Any:
    """Ours, if no bound differs by over 1% of the range, as with those inferred from logs."""
    if not all(isinstance(x, Box) and x.is_bounded() for x in (theirs, ours)):
        return theirs
    a, b = (np.array([x.low, x.high], np.float64) for x in (theirs, ours))
    return ours if a.shape == b.shape and (abs(a - b) <= 0.01 * (b[1] - b[0])).all() else theirs


def _renamed(saved: Weights, acting: str) -> Weights:
    """With the network that acted under this algorithm's name for it."""
    networks = sorted({name.partition("/")[0] for name in saved if "/main/" in name})
    if acting in networks or not networks:
        return saved
    theirs = "policy" if "policy" in networks else networks[0]
    return {
        acting + name.removeprefix(theirs) if name.startswith(f"{theirs}/") else name: value
        for name, value in saved.items()
    }


def _layers(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(name.rpartition("/")[0] or name for name in names)) or "nothing"


def load_initial_weights(policy: LearningPolicy, checkpoint: Checkpoint) -> None:
    """Unless a part will do, all that chooses actions must be there. The rest starts afresh."""
    who, settings = f"The policy in initial_weights ({checkpoint.folder})", policy.settings
    observations, actions = checkpoint.spaces()[:2]
    if problem := _misfit(policy, who, observations, policy.action_space):
        raise ConfigError(problem)
    other_actions = _misfit(policy, who, observations, _nearly(actions, policy.action_space))
    architecture, saved = policy.architecture, checkpoint.arrays("weights")
    acting, actor, weights = architecture.acting, architecture.actor, policy.get_weights()
    saved = _renamed(saved, acting)
    if other_actions and not settings.initial_weights_partial:
        raise ConfigError(f"{other_actions} {_ADVICE}")
    other_scale = any(name.startswith(REWARDS_PREFIX) and name not in weights for name in saved)
    # A critic's head is of no use without the encoder that it was trained on.
    own_encoder = {any(f"{acting}/critic/" in key for key in each) for each in (saved, weights)}
    critics_suit = len(own_encoder) == 1 and not other_scale
    taken = [
        name
        for name, value in weights.items()
        if name in saved and saved[name].shape == value.shape
        if "/head/" not in name or (not other_actions and (name in actor or critics_suit))
    ]
    fresh = [name for name in weights if name not in taken and not name.startswith(PREFIX)]
    lacking = [name for name in fresh if name in actor]
    if lacking and (not settings.initial_weights_partial or len(lacking) == len(actor)):
        advice = "" if settings.initial_weights_partial else _ADVICE
        raise ConfigError(
            f"{who}, trained by {checkpoint.data['algorithm']}, does not fit "
            f"{policy.algorithm.name}: it has no weight {lacking[0]} of shape "
            f"{weights[lacking[0]].shape}. {advice}".strip()
        )
    policy.set_weights(weights | {name: saved[name] for name in taken})
    policy.reset_targets()
    if not fresh:
        return
    waits = settings.value_warmup_steps * (not lacking and any("/head/" in x for x in fresh))
    policy.hold_actor(waits)
    logging.getLogger("rlcore").warning(
        "Taken from %s: %s. Fresh: %s.%s",
        *(checkpoint.folder, _layers(taken), _layers(fresh)),
        f" Only the values learn for {waits:,} steps (value_warmup_steps)." * bool(waits),
    )

"""Action masks in a game's infos, which become a part of the observation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.api import Spaces, leaves_of

MASK = "action_mask"
NESTS = (spaces.Dict, spaces.Tuple)


def choice_sizes(leaf: Any) -> list[int]:
    """Of each discrete choice in a space that is no nest."""
    if isinstance(leaf, spaces.MultiDiscrete):
        return [int(size) for size in leaf.nvec.flat]
    return [int(leaf.n)] if isinstance(leaf, spaces.Discrete) else []


def mask_size(action_space: Any) -> int:
    return sum(sum(choice_sizes(leaf)) for _, leaf in leaves_of(action_space, NESTS))


def has_mask(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and MASK in space.spaces


def has_only_info_mask(obs: Any, info: Any) -> bool:
    is_in_info = bool(info) and info.get(MASK) is not None
    return is_in_info and not (isinstance(obs, Mapping) and MASK in obs)


def space_with_mask(space: Any, size: int) -> spaces.Dict:
    parts = space.spaces if isinstance(space, spaces.Dict) else {"observation": space}
    pairs: list[Any] = [*parts.items(), (MASK, spaces.MultiBinary(size))]
    return spaces.Dict(pairs)


def with_mask(codecs: Spaces, obs: Any, info: Any) -> Any:
    """The observation with the info's mask, as one row of flags for the actions of `codecs`."""
    mask = (info or {}).get(MASK)
    if not (isinstance(mask, np.ndarray) and mask.shape == (codecs.actions.num_logits,)):
        mask = codecs.masks([mask])[0].astype(np.int8)
    parts = obs if isinstance(obs, Mapping) else {"observation": obs}
    return {**parts, MASK: mask}

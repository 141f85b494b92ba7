"""A policy's conversions of observations and actions, on tensors.

They check nothing. A fragment's own columns come from the core's, which do.
"""

from functools import reduce
from operator import getitem
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from rlcore.api import Spaces, Tensor

MASK = "obs/action_mask"


def _one_hot(indices: Tensor, sizes: Any) -> list[Tensor]:
    return [jax.nn.one_hot(indices[:, i], size) for i, size in enumerate(sizes.tolist())]


def columns(spaces: Spaces, observation: Any) -> dict[str, Tensor]:
    """What the network reads, from a nest of tensors [N, ...]."""
    found, codec = {}, spaces.observations
    for leaf, (path, _) in zip(codec.leaves, codec.nest.leaves, strict=True):
        x = reduce(getitem, path, observation)
        if leaf.image:
            x = leaf.image.convert(x.astype(leaf.image.dtype))
        elif leaf.choices:
            sizes, starts = leaf.choices
            x = x.reshape(len(x), -1).astype(jnp.int32) - starts
            x = (
                x + (np.cumsum(sizes) - sizes)
                if leaf.as_indices
                else jnp.hstack(_one_hot(x, sizes))
            )
        found[leaf.key] = x.astype(leaf.dtype)
    if (mask := found.get(MASK)) is not None:  # An episode's last observation may allow nothing.
        ends = np.cumsum(spaces.actions.choice_sizes)[:-1]
        parts = jnp.split(mask.reshape(len(mask), -1) > 0, ends, 1)
        is_usable = jnp.stack([part.any(1) for part in parts]).all(0)
        found[MASK] = jnp.where(is_usable.reshape(-1, *[1] * (mask.ndim - 1)), mask, 1.0)
    return found


def decoded(spaces: Spaces, actions: Tensor) -> Any:
    """Stored actions [N, ...] as the environments take them."""
    codec = spaces.actions
    if codec.is_discrete:
        return actions + int(codec.choice_starts[0])
    plain = codec.size - codec.num_reals
    shift = np.concatenate([codec.choice_starts, np.zeros(codec.num_bits), codec.centre])
    values = actions * np.append(np.ones(plain), codec.scale).astype("f") + shift.astype("f")
    leaves = []
    for (_, leaf), place in zip(codec.nest.leaves, codec.slices, strict=True):
        x = values[:, place].reshape(len(values), *leaf.shape)
        if isinstance(leaf, Box):
            x = jnp.clip(x if leaf.dtype.kind == "f" else jnp.rint(x), leaf.low, leaf.high)
        leaves.append(x.astype(jax.dtypes.canonicalize_dtype(leaf.dtype)))
    return codec.nest.build(leaves)


def previous(spaces: Spaces, settings: Any, actions: Tensor, rewards: Tensor) -> Tensor:
    """A row of the column `previous`, from the step before it."""
    codec, parts, bound = spaces.actions, [], settings.clip_rewards
    if settings.model.lstm_use_prev_action:
        values, plain = actions.reshape(len(actions), -1), codec.size - codec.num_reals
        parts += [*_one_hot(values.astype(jnp.int32), codec.choice_sizes)]
        parts += values[:, codec.num_choices : plain], values[:, plain:].clip(codec.low, codec.high)
    if settings.model.lstm_use_prev_reward:
        if bound:
            rewards = jnp.sign(rewards) if bound is True else rewards.clip(-bound, bound)
        parts.append(rewards[:, None])
    return jnp.hstack(parts, dtype=jnp.float32)

"""Replay under add-ons. It holds raw steps, and the algorithm's `postprocess` runs on each draw."""

import secrets
from collections.abc import Callable

import numpy as np

from rlcore import ConfigError
from rlcore._builtin.replay.buffer import ReplayBuffer
from rlcore.api import AddOn, Array, Columns, Policy


def redrawn(
    policy: Policy, buffer: ReplayBuffer, size: int, measure: Callable[[Columns], None] | None
) -> tuple[Columns, Array]:
    """A batch and its ids, as `ReplayBuffer.sample` gives. Add-ons may append more steps."""
    ids, weights = buffer.draw(size)
    fragment = buffer.fragment(ids, getattr(policy.settings, "n_step", 1))
    addons = [x for x in policy.addons.values() if x.uses_replay]
    for addon in addons:
        fragment = addon.redraw(fragment, buffer, ids)
    if measure and any(type(addon).redraw is not AddOn.redraw for addon in addons):
        measure(fragment)
    if postprocess := policy.algorithm.postprocess:
        fragment = fragment | postprocess(fragment, policy)
    rows, width = fragment["valid"].shape
    pairs = np.zeros((2, width), np.intp)
    pairs[1] = fragment["n_steps"][0] if "n_steps" in fragment else 1
    batch = {
        name: column[:1] if len(column) == rows else column[pairs, np.arange(width)]
        for name, column in fragment.items()
        if name not in ("n_steps", "priorities")
    }
    batch["weights"] = np.concatenate([weights, np.ones(width - size, np.float32)])[None]
    return batch, ids


def replayed_infos(policy: Policy) -> list[str]:
    """The columns from `info` that its add-ons need of every step in replay."""
    return [f"info/{key}" for x in policy.addons.values() for key in x.info_columns if key != "*"]


def checked_prefill(policy: Policy, name: str, given: Columns) -> Columns:
    """An add-on's fragment in the types that workers send, with its episodes numbered."""
    actions, lead = policy.spaces.actions, np.shape(given.get("valid", ()))
    if len(lead) != 2:
        raise ConfigError(f"The add-on {name!r} must prefill replay with a column `valid` [T, B].")
    # For each column: its rows beyond T, its type, and the bytes of one step, if they are known.
    needed = {x.key: (1, x.dtype, x.stored_bytes) for x in policy.spaces.observations.leaves}
    needed["actions"] = 0, actions.dtype, actions.dtype.itemsize * int(np.prod(actions.shape))
    needed["rewards"] = 0, np.dtype(np.float32), 4
    needed |= dict.fromkeys(("terminated", "valid"), (0, np.dtype(bool), 1))
    needed |= dict.fromkeys(replayed_infos(policy), (0, np.dtype(np.float32), 0))
    fragment = {key: x for key, x in given.items() if not key.startswith("state/")}
    for key, (more, dtype, size) in needed.items():
        fragment[key] = column = np.asarray(given.get(key, ()), dtype)
        fits = column.shape[:2] == (lead[0] + more, lead[1]) and np.isfinite(column).all()
        if not fits or (size and column[:1, :1].nbytes != size):
            raise ConfigError(
                f"The add-on {name!r} must prefill replay with a column {key!r} of finite numbers, "
                f"[{lead[0] + more}, {lead[1]}, ...] and as this task has it, not {column.shape}."
            )
    starts = np.concatenate([np.ones((1, lead[1]), bool), ~fragment["valid"][:-1]])
    numbers = starts.T.cumsum(dtype=np.int64).reshape(lead[::-1]).T
    return {"episode": numbers + (secrets.randbits(31) << 32)} | fragment

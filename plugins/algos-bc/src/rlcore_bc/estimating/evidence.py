"""Logs as vectors, beside what a policy would do at each of their observations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlcore.api import Array, Columns, Outputs, Policy, is_observation, numpy_ops
from rlcore_bc.feeding.log import Log

_WIDEST = 64
"""Numbers for one part of an observation. A wider part is projected on so many directions."""
_MOST_ROWS, _MOST_BYTES = 2048, 2**23
_ACTIONS = "logged", "chosen", "greedy"
_SMOOTHING = 0.2
"""A greedy Box action has no density, so it is weighed as if it had noise of this deviation."""


@dataclass(frozen=True)
class Evidence:
    """Arrays have the rows of a `Log`, so a step's next observation is in the row below."""

    states: Array
    """Standardised observations, and any memory of the policy's."""
    logged: Array
    chosen: Array
    greedy: Array
    """The policy's actions, and those without exploration. Each number is within about [-1, 1]."""
    num_choices: int
    """How many of an action's first numbers stand for choices and bits."""
    rewards: Array
    terminated: Array
    steps: Array
    """The rows that have a next observation, or need none."""
    log_ratios: Array | None
    """Of the policy's probability of each logged action to the logged one, if the logs have it."""
    firsts: Array
    lengths: Array
    """Of the episodes whose starts the return is wanted from."""
    episodes: Array
    """The number of each row's episode."""


def gather(log: Log, starts: Array, policy: Policy, explore: bool) -> Evidence:
    """`starts` picks from the log's episodes."""
    codec, initial = policy.spaces.actions, policy.get_initial_state()
    found: Columns = {}

    def keep(rows: Array, columns: Columns) -> None:
        for name, x in columns.items():
            if name not in found:
                found[name] = np.zeros((log.rows, *x.shape[1:]), x.dtype)
            found[name][rows] = x[: len(rows)]

    vectors = _Vectors()
    for rows, taken, chosen, greedy, logp, memory in _acted(log, policy, explore):
        seen = {
            x.key: x.expanded(numpy_ops, taken[x.key]) if x.as_indices else taken[x.key]
            for x in policy.spaces.observations.leaves
        }
        keep(rows, {name: vectors(x) for name, x in seen.items()})
        keep(rows, {"memory": vectors(np.hstack(memory))} if initial else {})
        keep(rows, {x: taken[x] for x in ("rewards", "terminated", "valid", "action_logp")})
        actions = zip(
            _ACTIONS, map(codec.features, (taken["actions"], chosen, greedy)), strict=True
        )
        keep(rows, dict(actions) | {"logp": logp.astype(np.float32)})
    parts = [
        _standardised(found[x.key], x.is_measure and not x.image and x.size <= _WIDEST)
        for x in policy.spaces.observations.leaves
    ]
    if initial:  # It weighs as much as the observation, however wide it is.
        weight = (sum(x.shape[1] for x in parts) / found["memory"].shape[1]) ** 0.5
        parts.append(weight * _standardised(found["memory"], False))
    valid, logged_logp = found["valid"], found["action_logp"]
    # Greedy Box actions are logged with 0, which is no density.
    is_known = np.isfinite(logged_logp).all() and (logged_logp.any() or not codec.num_reals)
    choices = codec.num_logits + codec.num_bits
    return Evidence(
        np.hstack(parts),
        **{x: _within_one(found[x], found["logged"][valid], choices) for x in _ACTIONS},
        num_choices=choices,
        rewards=found["rewards"],
        terminated=found["terminated"],
        steps=np.flatnonzero(valid),
        log_ratios=found["logp"] - logged_logp if is_known else None,
        firsts=log.firsts[starts],
        lengths=log.lengths[starts],
        episodes=np.repeat(np.arange(len(log.lengths)), log.lengths + 1),
    )


def _acted(
    log: Log, policy: Policy, explore: bool
) -> Iterator[tuple[Array, Columns, Array, Array, Array, list[Array]]]:
    """Rows, their columns, and what `_act` gives.

    All but the rows are padded, as a backend may compile for each shape.
    """
    size, initial = (
        min(max(_MOST_BYTES // log.row_bytes, 1), _MOST_ROWS),
        policy.get_initial_state(),
    )
    if not initial:
        for start in range(0, log.rows, size):
            rows = np.arange(start, min(start + size, log.rows))
            taken = log.take(np.resize(rows, min(size, log.rows)))
            yield rows, taken, *_act(policy, taken, [], explore)
        return
    order = np.argsort(-log.lengths, kind="stable")
    for group in np.array_split(order, -(-len(order) // min(size, 64))):
        firsts, lengths = log.firsts[group], log.lengths[group]
        state = [np.stack([x] * len(group)) for x in initial]
        previous = policy.spaces.previous(len(group), None, None)
        for step in range(lengths[0] + 1):
            rows = firsts + np.minimum(step, lengths)
            taken = log.take(rows) | ({"previous": previous} if previous.size else {})
            chosen, greedy, logp, state = _act(policy, taken, state, explore)
            memory = [x.reshape(len(x), -1) for x in state]
            yield rows[lengths >= step], taken, chosen, greedy, logp, memory
            previous = policy.spaces.previous(len(group), taken["actions"], taken["rewards"])


def _act(
    policy: Policy, taken: Columns, state: list[Array], explore: bool
) -> tuple[Array, Array, Array, list[Array]]:
    """The chosen and the greedy actions, the logged ones' log-probabilities, and the memory."""
    inputs = {name: x for name, x in taken.items() if is_observation(name) or name == "previous"}
    choice, codec = policy.act(inputs, state, explore, False), policy.spaces.actions
    greedy = policy.act(inputs, state, False, False).actions if explore else choice.actions
    if explore and not np.isnan(taken["action_logp"]).any():
        heads, exploration = Outputs(policy.forward(inputs, state, False)[0]), policy.exploration
        rated = policy.algorithm.distribution(numpy_ops, policy.spaces, heads)
        with np.errstate(divide="ignore"):
            logp = exploration.log_prob(rated, exploration.level(policy.timestep), taken["actions"])
        return choice.actions, greedy, logp, choice.state
    gaps = codec.features(choice.actions) - codec.features(taken["actions"])
    choices, reals = np.split(gaps, [codec.num_logits + codec.num_bits], axis=1)
    logp = (-0.5 * (reals / _SMOOTHING) ** 2 - np.log(_SMOOTHING * (2 * np.pi) ** 0.5)).sum(1)
    return choice.actions, greedy, np.where(choices.any(1), -np.inf, logp), choice.state


class _Vectors:
    """Flattens rows, and narrows wide ones by a random projection, which keeps their distances."""

    def __init__(self) -> None:
        self._directions: dict[int, Array] = {}

    def __call__(self, x: Array) -> Array:
        flat = x.reshape(len(x), -1).astype(np.float32, copy=False)
        if (width := flat.shape[1]) <= _WIDEST:
            return flat
        if width not in self._directions:
            rng = np.random.default_rng(0)
            self._directions[width] = rng.standard_normal((width, _WIDEST), np.float32)
        return flat @ self._directions[width]


def _standardised(x: Array, has_own_units: bool) -> Array:
    variance = x.var(0, np.float64)
    unit = np.sqrt(variance if has_own_units else variance.mean())
    return np.asarray((x - x.mean(0, np.float64)) / np.where(unit > 0, unit, 1), np.float32)


def _within_one(actions: Array, logged: Array, choices: int) -> Array:
    """Box values that are not scaled to their bounds are scaled to the logged ones."""
    reals = actions[:, choices:] / np.abs(logged[:, choices:]).max(0, initial=1)
    return np.hstack([2 * actions[:, :choices] - 1, reals])

"""The policy's side of one fragment: its actions, their log-probabilities and its extras.

A step computes only what its actions need. The rest waits for the fragment's end, where one call
on all rows costs far less than a call a row.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.types import Array, Columns
from rlcore._builtin.explorations import StochasticSampling
from rlcore._data.numpy_ops import numpy_ops
from rlcore._policy.acting import ActingPolicy
from rlcore.interfaces.algorithm import Algorithm


def _flat(columns: Columns, rows: int) -> Columns:
    return {key: x[:rows].reshape(-1, *x.shape[2:]) for key, x in columns.items()}


class Choices:
    """`at` is where each lane's next row goes in a column [T + 1, B, ...]."""

    def __init__(self, policy: ActingPolicy, length: int, width: int) -> None:
        self._policy, self._length, self._width = policy, length, width
        algorithm, codec = policy.algorithm, policy.spaces.actions
        self._actions = np.zeros((length, width, *codec.shape), codec.dtype)
        self._logp = np.zeros((length, width), np.float32)
        self._heads: Columns = {}
        # Another exploration or distribution may know a probability only as it draws.
        self._logp_waits = (
            type(policy.exploration) is StochasticSampling
            and algorithm.distribution is Algorithm.distribution
        )
        self._critics_wait = bool(algorithm.record) and policy.has_separate_critics
        self._critics_now = bool(algorithm.record) and not self._critics_wait

    def act(self, at: Any, inputs: Columns, state: Sequence[Array]) -> tuple[Array, list[Array]]:
        """The actions in their stored form, and the next state."""
        policy = self._policy
        heads, after = policy.forward(inputs, state, self._critics_now)
        if self._logp_waits or policy.algorithm.record:
            self._keep(at, heads)
        distribution = policy.algorithm.distribution(numpy_ops, policy.spaces, heads)
        if self._logp_waits:
            actions = distribution.sample(policy.acting_rng)
        else:
            actions, self._logp[at] = policy.exploration.act(
                distribution, policy.timestep, policy.acting_rng
            )
        self._actions[at] = actions
        return actions, after

    def _keep(self, at: Any, heads: Columns) -> None:
        for name, values in heads.items():
            if name not in self._heads:
                self._heads[name] = np.zeros((self._length + 1, *values.shape), values.dtype)
            self._heads[name][at] = values

    def finish(self, at: Any, inputs: Columns, state: Sequence[Array], seen: Columns) -> Columns:
        """`inputs` and `state` are the last row's, and `seen` holds all rows' inputs."""
        policy, algorithm, length = self._policy, self._policy.algorithm, self._length
        columns = {"actions": self._actions, "action_logp": self._logp}
        if self._logp_waits:
            heads = _flat(self._heads, length)
            distribution = algorithm.distribution(numpy_ops, policy.spaces, heads)
            logp = distribution.log_prob(_flat(columns, length)["actions"])
            self._logp[:] = logp.reshape(length, self._width)
        if not algorithm.record:
            return columns
        self._keep(at, policy.forward(inputs, state, self._critics_now)[0])
        heads = _flat(self._heads, length + 1)
        if self._critics_wait:
            heads |= policy.critics(_flat(seen, length + 1))
        _, extras = policy.reported(heads)
        for name in algorithm.record:
            if name not in extras:
                raise ConfigError(f"The algorithm records {name!r}, which is not an extra.")
            values = np.array(extras[name], np.float32)
            columns[name] = values.reshape(length + 1, self._width, *values.shape[1:])
        return columns

"""A whole fragment of acting and stepping, as one pure function."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rlcore.api import Ops, Tensor
from rlcore_jax_envs import codecs
from rlcore_jax_envs.noise import Noise
from rlcore_jax_envs.vector import JaxVectorEnv, Outcome, Running, where_rows


class Row(NamedTuple):
    """All that one step leaves to the next."""

    envs: Running
    memory: list[Tensor]
    previous: Tensor | None


class Given(NamedTuple):
    """What stays the same throughout a fragment."""

    weights: Mapping[str, Tensor]
    level: Any
    """The exploration's."""
    changed: Mapping[str, Tensor]
    """The environment's parameters that have been set."""
    value_units: Tensor
    """The policy's `value_scale` and `value_offset`."""


class Played(NamedTuple):
    observations: Any
    """[T + 1, B, ...], as the environments gave them."""
    ended_before: Tensor
    outcomes: Outcome
    columns: dict[str, Tensor]
    """Those of the fragment that come from the policy."""


class Rollout:
    def __init__(self, policy: Any, env: JaxVectorEnv, ops: Ops) -> None:
        self._policy, self._env, self._ops = policy, env, ops
        self._initial = policy.get_initial_state()
        # Without a memory, one pass over all rows costs far less than one for each.
        self._records_each_step = bool(policy.algorithm.record and self._initial)

    def first(self, envs: Running) -> Row:
        width, size = self._env.num_envs, self._policy.spaces.previous_size
        memory = [x[None].repeat(width, 0) for x in self._initial]
        return Row(envs, memory, jnp.zeros((width, size)) if size else None)

    def _inputs(self, observation: Any, previous: Tensor | None) -> dict[str, Tensor]:
        inputs = codecs.columns(self._policy.spaces, observation)
        return inputs if previous is None else inputs | {"previous": previous}

    def act(self, given: Given, row: Row, noise: Noise) -> tuple[Any, ...]:
        """Actions, their log-probabilities, the next memory, and any recorded extras."""
        policy, ops, records = self._policy, self._ops, self._records_each_step
        inputs = self._inputs(row.envs.observation, row.previous)
        if size := policy.architecture.noise_size:
            normal = noise.standard_normal((self._env.num_envs, size))
            inputs["weight_noise"] = jnp.sign(normal) * jnp.sqrt(jnp.abs(normal))
        heads, memory = policy.acting_step(ops, given.weights, inputs, row.memory, records)
        distribution = policy.algorithm.distribution(ops, policy.spaces, heads)
        actions, logp = policy.exploration.choose(distribution, given.level, noise)
        return actions, logp, memory, self._extras(given, heads) if records else {}

    def recorded(self, given: Given, observation: Any, row: Row) -> dict[str, Tensor]:
        """The extras that fragments keep, for any number of observations."""
        if not self._policy.algorithm.record:
            return {}
        inputs = self._inputs(observation, row.previous)
        heads, _ = self._policy.acting_step(self._ops, given.weights, inputs, row.memory, True)
        return self._extras(given, heads)

    def _extras(self, given: Given, heads: Mapping[str, Tensor]) -> dict[str, Tensor]:
        policy, (scale, offset) = self._policy, given.value_units
        scaled = policy.algorithm.units_for(policy.settings).value_heads
        heads = {name: x * scale + offset if name in scaled else x for name, x in heads.items()}
        extras = policy.algorithm.extras(self._ops, policy.spaces, heads)
        return {name: extras[name].astype(jnp.float32) for name in policy.algorithm.record}

    def __call__(
        self, given: Given, first: Row, keys: Tensor, noise: Sequence[Tensor]
    ) -> tuple[Row, Played]:
        spaces, settings = self._policy.spaces, self._policy.settings

        def step(row: Row, drawn: Any) -> tuple[Row, Any]:
            actions, logp, memory, extras = self.act(given, row, Noise(drawn[1]))
            taken, restarts = codecs.decoded(spaces, actions), row.envs.ended
            envs, outcome = self._env.advance(row.envs, taken, drawn[0], given.changed)
            previous = None
            if spaces.previous_size:
                previous = codecs.previous(spaces, settings, actions, outcome.reward)
                previous = where_rows(restarts, 0.0, previous)
            after = Row(envs, where_rows(restarts, self._initial, list(memory)), previous)
            seen = row.envs.observation, row.memory, row.previous
            return after, (seen, extras, outcome, {"actions": actions, "action_logp": logp})

        def with_last(rows: Any, last: Any) -> Any:
            return jax.tree.map(lambda x, y: jnp.concatenate([x, y[None]]), rows, last)

        last, (seen, extras, outcomes, columns) = lax.scan(step, first, (keys, noise))
        seen = with_last(seen, (last.envs.observation, last.memory, last.previous))
        observations, memory, previous = seen
        if self._records_each_step:
            columns |= with_last(extras, self.recorded(given, last.envs.observation, last))
        else:
            flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), observations)
            for name, x in self.recorded(given, flat, last).items():
                columns[name] = x.reshape(len(keys) + 1, -1, *x.shape[1:])
        columns |= {f"state/{i}": x[:: settings.model.max_seq_len] for i, x in enumerate(memory)}
        columns |= {} if previous is None else {"previous": previous}
        return last, Played(observations, first.envs.ended, outcomes, columns)

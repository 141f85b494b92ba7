"""The source for environments in JAX: each fragment is one compiled call, where it can be."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import jax
import numpy as np

from rlcore.api import (
    DEFAULT_POLICY_ID,
    Columns,
    EnvBatch,
    Exploration,
    Policy,
    Sampled,
    Sampler,
    SourceContext,
    info_value,
)
from rlcore_jax_envs.noise import Draw, Noise, drawn
from rlcore_jax_envs.rollout import Given, Played, Rollout, Row
from rlcore_jax_envs.vector import JaxVectorEnv

_ACTING = ("act", "forward")
_UNTRACEABLE = (TypeError, AttributeError, LookupError, NotImplementedError)
"""What code for NumPy raises on JAX's tracers. The plain call raises a real mistake again."""


class _StepwiseError(Exception):
    """Says why a fragment cannot be one compiled call."""


class CompiledSampler(Sampler):
    """Evaluation, and a run that cannot be compiled, step the vector environment as any other."""

    def __init__(self, context: SourceContext, envs: EnvBatch) -> None:
        super().__init__(context, envs)
        self.context, self._env = context, envs.env
        self._rows = context.settings.fragment_length(self.num_envs)
        self.is_compiled = True
        self._rollout: Rollout | None = None
        self._row: Row | None = None
        self._draws: dict[Any, list[Draw]] = {}
        """By the form of the exploration's level, what a step draws."""
        self._info_columns: list[str] = []

    def keep(self, policy_id: str, columns: Sequence[str]) -> None:
        super().keep(policy_id, columns)
        self._info_columns = [name for name in columns if name != "episode"]

    def sample_by_policy(self, policies: Mapping[str, Any], deadline: float) -> Sampled | None:
        policy = policies[DEFAULT_POLICY_ID]
        if self.is_compiled:
            try:
                with self.envs.blamed():
                    return self._sample(policy)
            except _StepwiseError as reason:
                self.is_compiled = False
                if self.context.worker_index <= 1:
                    logging.getLogger("rlcore").warning(
                        "%s runs as a jitted vector environment, a step at a time, because %s.",
                        *(self.context.env.name, reason),
                    )
        return super().sample_by_policy(policies, deadline)

    def _obstacle(self, policy: Any) -> str | None:
        settings, exploration = policy.settings, type(policy.exploration)
        own = policy.algorithm.policy
        reasons = {
            f"framework is {settings.framework}, not jax": settings.framework != "jax",
            "compile is false": not settings.compile,
            "native_vector_env is false": not settings.native_vector_env,
            "it has wrappers": not isinstance(self._env, JaxVectorEnv),
            "a callback follows each step": self.context.spectator,
            "terminal_on_life_loss reads each step's info": settings.terminal_on_life_loss,
            "the algorithm's policy acts in its own way": any(
                getattr(own, name, None) is not getattr(Policy, name) for name in _ACTING if own
            ),
            f"{exploration.__name__} has `act` in place of `choose`": (
                exploration.act is not Exploration.act
            ),
        }
        return next(filter(reasons.get, reasons), None)

    def _open(self, policy: Any) -> Rollout:
        if reason := self._obstacle(policy):
            raise _StepwiseError(reason)
        self._backend, ops, self._device = policy.on_backend()
        self._rollout = rollout = Rollout(policy, self._env, ops)
        self._play = self._backend.compile(rollout, small=True)
        policy.compute = _CompiledCalls(self._backend, ops, self._device)
        return rollout

    def _plan(self, rollout: Rollout, given: Given, row: Row) -> list[Draw]:
        """Trace one step, to learn whether that can be done and which numbers it draws."""

        def act(given: Given, row: Row) -> Any:
            rollout.recorded(given, row.envs.observation, row)
            return rollout.act(given, row, noise)[0]

        noise = Noise()
        try:
            jax.eval_shape(act, given, row)
        except _UNTRACEABLE as error:
            problem = str(error).partition("\n")[0].rstrip(".")
            raise _StepwiseError(f"the policy's acting cannot be traced: {problem:.200}") from None
        return noise.asked

    def _sample(self, policy: Any) -> Sampled:
        env, rollout = self._env, self._rollout or self._open(policy)
        row, self._row = self._row, None  # After an error, new episodes start.
        if row is None:
            row = rollout.first(env.start(self.begin()))
            row = jax.tree.map(partial(self._backend.tensor, device=self._device), row)
        level = jax.tree.map(np.float32, policy.exploration.level(policy.timestep))
        units = np.array([policy.value_scale, policy.value_offset], np.float32)
        given = Given(policy.acting_weights(), level, env.changed(), units)
        if (form := jax.tree.structure(level)) not in self._draws:
            self._draws[form] = self._plan(rollout, given, row)
        noise = drawn(self._draws[form], self._rows, policy.acting_rng)
        began = perf_counter()
        with self._backend.on(self._device):
            row, played = self._play(given, row, env.keys(self._rows), noise)
        played = jax.tree.map(np.array, played)
        seconds = perf_counter() - began
        if "action_mask" in played.outcomes.info:
            raise _StepwiseError("its action masks come in `info`, not in the observation")
        sampled = self._finished(policy, played)
        self._row = row
        return sampled._replace(env_seconds=seconds)

    def _finished(self, policy: Any, played: Played) -> Sampled:
        (rewards, terminated, truncated, infos), columns = played.outcomes, played.columns
        last = np.concatenate([played.ended_before[None], terminated | truncated])
        flat = jax.tree.map(lambda x: x.reshape(last.size, *x.shape[2:]), played.observations)
        for key, x in policy.spaces.observations.encode(flat, last.ravel()).items():
            columns[key] = np.ascontiguousarray(x).reshape(*last.shape, *x.shape[1:])
        columns["actions"] = columns["actions"].astype(policy.spaces.actions.dtype, copy=False)
        columns |= {"rewards": rewards, "terminated": terminated, "truncated": truncated}
        if self._info_columns:
            # A step that only restarts an episode has no info.
            infos = jax.tree.map(lambda x: np.where(last[:-1].T, 0, x.T).T.astype(x.dtype), infos)
            columns |= {name: info_value(infos, name) for name in self._info_columns}

        def info_at(place: tuple[int, int]) -> dict[str, Any]:
            return jax.tree.map(lambda x: x[place], infos) if infos else {}

        return self.finish(policy, columns, played.ended_before, info_at)


class _CompiledCalls:
    """`Policy.compute` on the backend."""

    def __init__(self, backend: Any, ops: Any, device: Any) -> None:
        self._backend, self._ops, self._device = backend, ops, device
        self._calls: dict[Any, Callable[..., Any]] = {}

    def __call__(self, fn: Callable[..., Any], arrays: Columns, **constants: Any) -> Any:
        if (key := (fn, *constants.items())) not in self._calls:
            self._calls[key] = jax.jit(partial(fn, ops=self._ops, **constants))
        with self._backend.on(self._device):
            return jax.tree.map(np.array, self._calls[key](**arrays))

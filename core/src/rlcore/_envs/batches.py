"""Many environments behind one `step`, with one way of ending an episode.

The step that ends an episode returns its last observation. That environment's next step ignores
its action, and returns the first observation of the next episode.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from rlcore._base.errors import ConfigError, EnvError, Error, Terminated
from rlcore._base.types import Array
from rlcore._data.parts import as_trained, in_order_of, used_parts
from rlcore._data.space_nests import MisfitError, Nest
from rlcore._envs.layers import MASK, MASK_METHOD, mask_method, with_mask_in_info


class Transition(NamedTuple):
    observations: list[Array]
    """One array [B, ...] for each leaf of the space. The environment may reuse them."""
    rewards: Array
    terminated: Array
    truncated: Array
    moved: Array | None = None
    """Which environments this step was for, when it was not for all."""


class EnvBatch(ABC):
    """Environments that are stepped together, whichever way they reset."""

    lockstep = True
    """Whether every step is for all the environments."""
    env: Any = None
    """The `VectorEnv`, if they are one."""
    spec: Any = None
    """The Gymnasium `EnvSpec` that makes one such environment, if there is one."""
    masks: Mapping[int, Any] = {}
    """By index, the action masks that came beside the latest observations."""
    is_arranged = False
    """Whether it serves a policy that was there before it."""

    def __init__(
        self,
        count: int,
        observations: Space[Any],
        actions: Space[Any],
        label: str,
        keys: Sequence[Any] | None = None,
    ):
        """`keys` is the setting `observation_keys`."""
        self.num_envs, self.label = count, label
        observations, self.left_out = used_parts(observations, keys, ragged=True)
        self.observation_space, self.action_space = observations, actions
        self.own_action_space = actions
        self._observations, self._actions = (
            Nest(observations, "observation"),
            Nest(actions, "action"),
        )
        self._action_order: Sequence[int] = range(len(self._actions.leaves))

    def arrange(self, observations: Space[Any], actions: Space[Any]) -> None:
        """Give and take leaves in the order of these spaces' keys, which may be a policy's."""
        self.is_arranged = True
        kept, lost = as_trained(self.observation_space, observations)
        self.left_out += lost
        self.observation_space = in_order_of(kept, observations)
        self.action_space = in_order_of(self.action_space, actions)
        self._observations = Nest(self.observation_space, "observation")
        given = [path for path, _ in Nest(self.action_space, "action").leaves]
        self._action_order = [given.index(path) for path, _ in self._actions.leaves]

    @abstractmethod
    def reset(self, seed: int) -> list[Array]:
        """Start an episode everywhere. Environment i is seeded with `seed + i`."""

    @abstractmethod
    def step(self, actions: Sequence[Array]) -> Transition:
        """Take one array [B, ...] for each leaf of the action space."""

    @abstractmethod
    def last_info(self, index: int) -> dict[str, Any]:
        """The `info` of environment `index`'s latest step."""

    @abstractmethod
    def close(self) -> None: ...

    def blamed(self) -> AbstractContextManager[None]:
        return blamed(self.label)


@contextmanager
def blamed(label: str) -> Iterator[None]:
    """Name an environment in whatever goes wrong inside."""
    try:
        yield
    except MisfitError as error:
        raise EnvError(f"{label}: {error}.") from None
    except (Error, Terminated):
        raise
    except SystemExit as error:
        raise EnvError(f"{label} called sys.exit({error.code!r}).") from error
    except Exception as error:
        if "values to unpack (expected 5, got 4)" in str(error):
            raise EnvError(f"{label}: {_OLD_STEP}.") from error
        error.add_note(f"{label} was running.")
        raise


_OLD_STEP = (
    "step() returned 4 values, as in the old Gym. It must return five: (observation, reward, "
    "terminated, truncated, info)"
)


def _after_reset(result: Any) -> tuple[Any, Any]:
    if type(result) is not tuple or len(result) != 2 or not isinstance(result[1], Mapping):
        raise MisfitError(f"reset() must return (observation, info), not {result!r:.80}")
    return result


def _masks_in(infos: Iterable[Any]) -> dict[int, Any]:
    return {
        i: x[MASK] for i, x in enumerate(infos) if isinstance(x, dict) and x.get(MASK) is not None
    }


def _replaced(masks: Mapping[int, Any], chosen: Array, new: Mapping[int, Any]) -> dict[int, Any]:
    kept = {i: x for i, x in masks.items() if not chosen[i]}
    return kept | {i: x for i, x in new.items() if chosen[i]}


def _check_step(result: Any) -> None:
    if not isinstance(result, tuple | list) or len(result) != 5:
        is_old = isinstance(result, tuple | list) and len(result) == 4
        raise MisfitError(_OLD_STEP if is_old else f"step() returned {result!r:.80}, not 5 values")


def _column(values: Any, dtype: Any, count: int, name: str) -> Array:
    try:
        return np.asarray(values, dtype).reshape(count)
    except (ValueError, TypeError):
        pass
    try:
        return np.array([np.asarray(value).item() for value in values], dtype).reshape(count)
    except (ValueError, TypeError):
        pass
    wrong = (
        next((x for x in values if not np.isscalar(x)), values) if np.iterable(values) else values
    )
    remedy = ""
    if dtype is np.float64:
        remedy = ". Weigh several into one, in step() or with gymnasium.wrappers:TransformReward"
    raise MisfitError(f"{name} must be one number each step, not {wrong!r:.80}{remedy}")


class SeparateEnvs(EnvBatch):
    """Plain environments, stepped in a loop that is leaner than Gymnasium's own."""

    def __init__(self, envs: Sequence[Any], label: str, keys: Sequence[Any] | None = None) -> None:
        for env in envs:
            for name in ("reset", "step", "observation_space", "action_space"):
                if not hasattr(env, name):
                    raise ConfigError(f"{label} lacks {name}, which every Env needs: {env!r}.")
        super().__init__(len(envs), envs[0].observation_space, envs[0].action_space, label, keys)
        self.envs, self._stepped = envs, list(map(with_mask_in_info, envs))
        self.spec = getattr(envs[0], "spec", None)
        self._ended: Sequence[bool] = [False] * len(envs)
        self._infos: Sequence[Any] = ()

    def reset(self, seed: int) -> list[Array]:
        self._ended = [False] * self.num_envs
        try:
            results = self._reset_each(seed)
        except TypeError as error:
            if "argument 'seed'" in str(error):
                raise MisfitError(
                    "reset() must take `seed` and `options`, as in Gymnasium"
                ) from None
            raise
        obs, infos = zip(*map(_after_reset, results), strict=True)
        self.masks = _masks_in(infos)
        return self._observations.from_each(obs)

    @staticmethod
    def _restart(env: Any) -> tuple[Any, ...]:
        obs, info = _after_reset(env.reset())
        return obs, 0.0, False, False, info

    def _reset_each(self, seed: int) -> list[Any]:
        return [env.reset(seed=seed + i) for i, env in enumerate(self._stepped)]

    def _step_each(self, actions: Sequence[Any]) -> list[Any]:
        each = zip(self._stepped, actions, self._ended, strict=True)
        return [self._restart(env) if ended else env.step(action) for env, action, ended in each]

    def step(self, actions: Sequence[Array]) -> Transition:
        actions = [actions[i] for i in self._action_order]
        results = self._step_each(self._actions.build_each(actions))
        try:
            obs, rewards, terminated, truncated, self._infos = zip(*results, strict=True)
        except (ValueError, TypeError):
            for result in results:
                _check_step(result)
            raise
        step = Transition(
            self._observations.from_each(obs),
            _column(rewards, np.float64, self.num_envs, "the reward"),
            _column(terminated, np.bool_, self.num_envs, "terminated"),
            _column(truncated, np.bool_, self.num_envs, "truncated"),
        )
        self._ended = (step.terminated | step.truncated).tolist()
        self.masks = _masks_in(self._infos)
        return step

    def last_info(self, index: int) -> dict[str, Any]:
        info = self._infos[index]
        return dict(info) if isinstance(info, Mapping) else {}

    def close(self) -> None:
        envs, self.envs, self._stepped = self.envs, (), []
        with ExitStack() as stack:
            for env in envs:
                stack.callback(getattr(env, "close", lambda: None))


class VectorEnvs(EnvBatch):
    """Any Gymnasium `VectorEnv`.

    One that resets within the same step, or not by itself, cannot hold an environment back while
    the others go on. So its reset becomes a step of its own, for the ended environments alone.
    """

    def __init__(
        self, env: VectorEnv[Any, Any, Any], label: str, keys: Sequence[Any] | None = None
    ) -> None:
        super().__init__(
            env.num_envs, env.single_observation_space, env.single_action_space, label, keys
        )
        self.env = env
        # Gymnasium's own classes share their metadata dict with every environment of that kind.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self.lockstep = self._mode is AutoresetMode.NEXT_STEP
        self._info: Mapping[str, Any] = {}
        self._awaiting: tuple[Array, list[Array], Mapping[int, Any]] | None = None
        self._ask, inner = mask_method(env), env.unwrapped
        if isinstance(inner, SyncVectorEnv) and not self._ask:
            inner.envs = list(map(with_mask_in_info, inner.envs))
        elif isinstance(inner, AsyncVectorEnv) and all(inner.call("has_wrapper_attr", MASK_METHOD)):
            self._ask = self._ask or partial(inner.call, MASK_METHOD)

    def reset(self, seed: int) -> list[Array]:
        self._awaiting = None
        obs, info = _after_reset(self.env.reset(seed=seed))
        self.masks = self._latest_masks(info)
        return self._observations.from_batch(obs)

    def step(self, actions: Sequence[Array]) -> Transition:
        if self._awaiting:
            return self._finish_reset(*self._awaiting)
        result = self.env.step(self._actions.build([actions[i] for i in self._action_order]))
        _check_step(result)
        obs, rewards, terminated, truncated, self._info = result
        self.masks = self._latest_masks(self._info)
        step = Transition(
            self._observations.from_batch(obs),
            _column(rewards, np.float64, self.num_envs, "the reward"),
            _column(terminated, np.bool_, self.num_envs, "terminated"),
            _column(truncated, np.bool_, self.num_envs, "truncated"),
        )
        if self.lockstep or not (ended := step.terminated | step.truncated).any():
            return step
        self._awaiting = ended, step.observations, self.masks
        if self._mode is AutoresetMode.DISABLED:
            return step
        if "final_obs" not in self._info:
            raise MisfitError("it resets in the same step, but its info has no 'final_obs'")
        last = self._observations.from_each(
            [self._info["final_obs"][i] for i in ended.nonzero()[0]]
        )
        shown = [leaf.copy() for leaf in step.observations]
        for leaf, values in zip(shown, last, strict=True):
            leaf[ended] = values
        self.masks = _replaced(self.masks, ended, self._masks_of(self._info.get("final_info")))
        return step._replace(observations=shown)

    def _finish_reset(self, ended: Array, observations: list[Array], masks: Any) -> Transition:
        self._awaiting, self.masks = None, masks
        if self._mode is AutoresetMode.DISABLED:
            obs, info = _after_reset(self.env.reset(options={"reset_mask": ended}))
            observations = self._observations.from_batch(obs)
            self.masks = _replaced(masks, ended, self._latest_masks(info))
        never = np.zeros(self.num_envs, np.bool_)
        return Transition(observations, np.zeros(self.num_envs), never, never, ended)

    def _latest_masks(self, info: Any) -> dict[int, Any]:
        asked = self._ask() if self._ask else None
        return self._masks_of(info if asked is None else {MASK: asked})

    def _masks_of(self, info: Any) -> dict[int, Any]:
        if not isinstance(info, Mapping):
            return _masks_in(info) if np.iterable(info) else {}
        if MASK not in info:
            return {}
        given = np.flatnonzero(info.get(f"_{MASK}", np.ones(self.num_envs))).tolist()
        return {i: x for i in given if (x := self._pick(info[MASK], i)) is not None}

    def _pick(self, info: Any, index: int) -> Any:
        if not isinstance(info, Mapping):
            is_each = isinstance(info, list | tuple) or bool(getattr(info, "ndim", 0))
            return info[index] if is_each and len(info) == self.num_envs else info
        return {
            key: self._pick(value, index)
            for key, value in info.items()
            if not str(key).startswith("_") and self._pick(info.get(f"_{key}", True), index)
        }

    def last_info(self, index: int) -> dict[str, Any]:
        info = self._pick(self._info, index) if self._info else {}
        info = (info.get("final_info") or info) if isinstance(info, Mapping) else {}
        return dict(info)

    def close(self) -> None:
        self.env.close()

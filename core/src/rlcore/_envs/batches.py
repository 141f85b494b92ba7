"""Many environments behind one `step`, with one way of ending an episode.

The step that ends an episode returns its last observation. That environment's next step ignores
its action, and returns the first observation of the next episode.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv

from rlcore._base.errors import ConfigError, EnvError, Error, Terminated
from rlcore._base.types import Array
from rlcore._data.parts import in_order_of, used_parts
from rlcore._data.space_nests import MisfitError, Nest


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
    spec: Any = None
    """The Gymnasium `EnvSpec` that makes one such environment, if there is one."""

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
        observations, self.left_out = used_parts(observations, keys)
        self.observation_space, self.action_space = observations, actions
        self._observations, self._actions = (
            Nest(observations, "observation"),
            Nest(actions, "action"),
        )
        self._action_order: Sequence[int] = range(len(self._actions.leaves))

    def arrange(self, observations: Space[Any], actions: Space[Any]) -> None:
        """Give and take leaves in the order of these spaces' keys, which may be a policy's."""
        self.observation_space = in_order_of(self.observation_space, observations)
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


def _after_reset(result: Any) -> Any:
    if type(result) is not tuple or len(result) != 2 or not isinstance(result[1], Mapping):
        raise MisfitError(f"reset() must return (observation, info), not {result!r:.80}")
    return result[0]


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
        raise MisfitError(f"{name} must be one number each step, not {values!r:.80}") from None


class SeparateEnvs(EnvBatch):
    """Plain environments, stepped in a loop that is leaner than Gymnasium's own."""

    def __init__(self, envs: Sequence[Any], label: str, keys: Sequence[Any] | None = None) -> None:
        for env in envs:
            for name in ("reset", "step", "observation_space", "action_space"):
                if not hasattr(env, name):
                    raise ConfigError(f"{label} lacks {name}, which every Env needs: {env!r}.")
        super().__init__(len(envs), envs[0].observation_space, envs[0].action_space, label, keys)
        self.envs = envs
        self.spec = getattr(envs[0], "spec", None)
        self._ended: Sequence[bool] = [False] * len(envs)
        self._infos: Sequence[Any] = ()

    def reset(self, seed: int) -> list[Array]:
        self._ended = [False] * self.num_envs
        try:
            results = [env.reset(seed=seed + i) for i, env in enumerate(self.envs)]
        except TypeError as error:
            if "argument 'seed'" in str(error):
                raise MisfitError(
                    "reset() must take `seed` and `options`, as in Gymnasium"
                ) from None
            raise
        return self._observations.from_each([_after_reset(result) for result in results])

    def step(self, actions: Sequence[Array]) -> Transition:
        actions = [actions[i] for i in self._action_order]
        results = [
            (_after_reset(env.reset()), 0.0, False, False, None) if ended else env.step(action)
            for env, action, ended in zip(
                self.envs, self._actions.build_each(actions), self._ended, strict=True
            )
        ]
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
        return step

    def last_info(self, index: int) -> dict[str, Any]:
        info = self._infos[index]
        return dict(info) if isinstance(info, Mapping) else {}

    def close(self) -> None:
        envs, self.envs = self.envs, ()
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
        self._awaiting: tuple[Array, list[Array]] | None = None

    def reset(self, seed: int) -> list[Array]:
        self._awaiting = None
        return self._observations.from_batch(_after_reset(self.env.reset(seed=seed)))

    def step(self, actions: Sequence[Array]) -> Transition:
        if self._awaiting:
            return self._finish_reset(*self._awaiting)
        result = self.env.step(self._actions.build([actions[i] for i in self._action_order]))
        _check_step(result)
        obs, rewards, terminated, truncated, self._info = result
        step = Transition(
            self._observations.from_batch(obs),
            _column(rewards, np.float64, self.num_envs, "the reward"),
            _column(terminated, np.bool_, self.num_envs, "terminated"),
            _column(truncated, np.bool_, self.num_envs, "truncated"),
        )
        if self.lockstep or not (ended := step.terminated | step.truncated).any():
            return step
        self._awaiting = ended, step.observations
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
        return step._replace(observations=shown)

    def _finish_reset(self, ended: Array, observations: list[Array]) -> Transition:
        self._awaiting = None
        if self._mode is AutoresetMode.DISABLED:
            result = self.env.reset(options={"reset_mask": ended})
            observations = self._observations.from_batch(_after_reset(result))
        never = np.zeros(self.num_envs, np.bool_)
        return Transition(observations, np.zeros(self.num_envs), never, never, ended)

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

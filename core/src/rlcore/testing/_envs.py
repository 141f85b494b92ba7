"""Small environments whose right answers are known. `env_config` gives their arguments."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Step = tuple[Any, float, bool, bool, dict[str, Any]]


def _or_binary(space: Any) -> Any:
    return spaces.Discrete(2) if space is None else space


class _Episodic(gymnasium.Env[Any, Any]):
    """Episodes of `length` steps. A subclass says what is shown and what an action earns."""

    length = 1
    truncates = False

    def observe(self) -> Any:
        raise NotImplementedError

    def reward(self, action: Any) -> float:
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action: Any) -> Step:
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not in {self.action_space}")
        reward = self.reward(action)
        self.steps += 1
        ended = self.steps >= self.length
        return self.observe(), reward, ended and not self.truncates, ended and self.truncates, {}


class ConstantEnv(_Episodic):
    """One state, one step, reward 1. Its value is 1, or 1 / (1 - gamma) if it `truncates`."""

    def __init__(self, truncates: bool = False, action_space: Any = None) -> None:
        self.observation_space = spaces.Box(0, 1, (1,), np.float32)
        self.action_space, self.truncates = _or_binary(action_space), truncates

    def observe(self) -> Any:
        return np.ones(1, np.float32)

    def reward(self, action: Any) -> float:
        return 1.0


class MatchEnv(_Episodic):
    """Shows a sign, and pays up to 1 for the action that goes with it, in any action space.

    The two actions are fixed samples of the space. With Discrete(2), chance earns 0.5.
    """

    def __init__(self, action_space: Any = None) -> None:
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = copy.deepcopy(_or_binary(action_space))
        self.action_space.seed(0)
        draws = [self._flat(self.action_space.sample()) for _ in range(20)]
        self._answers = draws[0], max(draws, key=lambda draw: np.abs(draw - draws[0]).sum())
        flat: Any = spaces.flatten_space(self.action_space)
        self._widths = np.minimum(flat.high.astype(np.float64) - flat.low, 4)
        self._gap = self._distance(*self._answers)

    def _flat(self, action: Any) -> Any:
        return np.asarray(spaces.flatten(self.action_space, action), np.float64)

    def _distance(self, a: Any, b: Any) -> float:
        return float((np.abs(a - b) / self._widths).sum())

    def observe(self) -> Any:
        self._sign = int(self.np_random.integers(2))
        return np.array([1, -1] if self._sign else [-1, 1], np.float32)

    def reward(self, action: Any) -> float:
        return 1 - self._distance(self._flat(action), self._answers[self._sign]) / self._gap


class CueEnv(_Episodic):
    """Shows a cue once, and pays 1 for repeating it `delay` steps later. Without memory, 0.5."""

    def __init__(self, delay: int = 3) -> None:
        self.observation_space = spaces.Box(0, 1, (3,), np.float32)
        self.action_space, self.length = spaces.Discrete(2), delay + 1

    def observe(self) -> Any:
        shown = np.zeros(3, np.float32)
        if self.steps == 0:
            self._cue = int(self.np_random.integers(2))
            shown[self._cue] = 1
        shown[2] = self.steps == self.length - 1
        return shown

    def reward(self, action: Any) -> float:
        return float(self.steps == self.length - 1 and action == self._cue)


class PixelEnv(_Episodic):
    """Shows a bright square, and pays 1 for naming its half of the image. Chance earns 0.5."""

    def __init__(self, size: int = 12, channels: int = 3, channels_first: bool = False) -> None:
        shape = (channels, size, size) if channels_first else (size, size, channels)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self.action_space = spaces.Discrete(2)
        self._size, self._channels, self._first = size, channels, channels_first

    def observe(self) -> Any:
        side, size = self._size // 4, self._size
        self._half = int(self.np_random.integers(2))
        row = self.np_random.integers(size - side + 1)
        column = self._half * (size // 2) + self.np_random.integers(size // 2 - side + 1)
        image = np.zeros((size, size, self._channels), np.uint8)
        image[row : row + side, column : column + side] = 255
        return image.transpose(2, 0, 1) if self._first else image

    def reward(self, action: Any) -> float:
        return float(action == self._half)


class MaskedEnv(_Episodic):
    """Allows two of five actions a step, and raises on another. The higher one earns 1 / length.

    Its last observation allows none.
    """

    def __init__(self, length: int = 4, truncates: bool = False) -> None:
        mask, progress = spaces.MultiBinary(5), spaces.Box(0, 1, (1,), np.float32)
        self.observation_space = spaces.Dict({"action_mask": mask, "progress": progress})
        self.action_space, self.length, self.truncates = spaces.Discrete(5), length, truncates

    def observe(self) -> Any:
        self._allowed = self.np_random.choice(5, 2, replace=False)
        mask = np.zeros(5, np.int8)
        mask[self._allowed] = self.steps < self.length
        return {"action_mask": mask, "progress": np.array([self.steps / self.length], np.float32)}

    def reward(self, action: Any) -> float:
        if action not in self._allowed:
            raise ValueError(f"The action {action} is masked.")
        return float(action == self._allowed.max()) / self.length


class RandomEnv(_Episodic):
    """Random observations and rewards in any spaces, with episodes of 1 to `max_length` steps."""

    def __init__(
        self, observation_space: Any = None, action_space: Any = None, max_length: int = 12
    ) -> None:
        self.observation_space = copy.deepcopy(
            spaces.Box(-1, 1, (3,)) if observation_space is None else observation_space
        )
        self.action_space, self._max_length = _or_binary(action_space), max_length

    def observe(self) -> Any:
        if self.steps == 0:
            self.observation_space.seed(int(self.np_random.integers(2**31)))
            self.length = int(self.np_random.integers(1, self._max_length + 1))
            self.truncates = bool(self.np_random.integers(2))
        return self.observation_space.sample()

    def reward(self, action: Any) -> float:
        return float(self.np_random.uniform(-1, 1))

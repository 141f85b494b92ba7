"""Tiny tasks whose best choice and value are worked by hand, and the check against them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlcore._training.trainer import build
from rlcore.testing._envs import Step

GAMMA = 0.9
_END, _STATES = -1, 6

Move = Callable[[int, int, float], tuple[float, int]]
"""From a state, a choice of 0 or 1 and a uniform draw: the reward, and the next state or `_END`."""


@dataclass(frozen=True)
class KnownAnswer:
    """A task of two choices. Its values are for gamma 0.9."""

    move: Move
    best: Mapping[int, int]
    """By state, the best choice."""
    value: float
    """Of the best choice in state 0."""
    within: float
    """How far a learned value may be from that."""
    flagged: float = 0.0
    """The share of episodes that start in state 1. The others start in state 0."""
    masked: int | None = None
    """A state in which choice 1 is forbidden. Such a task has no form with Box actions."""
    limit: int = 10
    """The steps after which an episode is cut off."""


def _wager(sure: float, usual: float, rare: float, chance: float) -> Move:
    return lambda _, choice, draw: ((rare if draw < chance else usual) if choice else sure, _END)


def _late(state: int, choice: int, _: float) -> tuple[float, int]:
    if state == _STATES - 1:
        return 1.0, _END
    return (0.0, state + 1) if state or choice else (0.25, _END)


def _matching(added: float) -> Move:
    return lambda state, choice, draw: (added + (state == choice), int(draw < 0.5))


def _behind_mask(state: int, choice: int, _: float) -> tuple[float, int]:
    return (-1.0, _END) if state else (1.0, 1) if choice else (0.5, _END)


KNOWN_ANSWERS: Mapping[str, KnownAnswer] = {
    # A sure 0.15, or 1 three times in ten.
    "risky prize": KnownAnswer(_wager(0.15, 0, 1, 0.3), {0: 1}, 0.3, 0.08),
    # Nothing, or a payment that is usually 1 and on average -2.01, or -2.001.
    "rare disaster": KnownAnswer(_wager(0, 1, -300, 0.01), {0: 0}, 0, 3),
    "rarer disaster": KnownAnswer(_wager(0, 1, -3000, 0.001), {0: 0}, 0, 8),
    # The same with a loss that is worth bearing: the mean is 0.7.
    "rare setback": KnownAnswer(_wager(0, 1, -299, 0.001), {0: 1}, 0.7, 0.65),
    # A sure 1, or 300 once in a hundred.
    "rare jackpot": KnownAnswer(_wager(1, 0, 300, 0.01), {0: 1}, 3, 2.5),
    # 4 and the end, or 1 a step for ever. The three steps of an episode are worth only 2.7.
    "time limit": KnownAnswer(lambda _, x, __: (1, 0) if x else (4, _END), {0: 1}, 10, 1, limit=3),
    # 1 for naming a random state, beside a constant.
    "constant gain": KnownAnswer(_matching(20), {0: 0, 1: 1}, 210, 10, 0.5),
    "constant cost": KnownAnswer(_matching(-20), {0: 0, 1: 1}, -190, 10, 0.5),
    # 0.25 at once, or 1 after five more steps.
    "late reward": KnownAnswer(_late, {0: 1}, GAMMA**5, 0.1),
    # 0.5, or 1 and then a state whose one allowed choice costs 1.
    "mask": KnownAnswer(_behind_mask, {0: 0}, 0.5, 0.1, masked=1),
    # 1 for naming the state, which is 1 once in fifty episodes and then pays 20.
    "rare flag": KnownAnswer(
        lambda state, choice, _: ((state == choice) * 20.0**state, _END), {0: 0, 1: 1}, 1, 0.3, 0.02
    ),
}
"""By name. Every algorithm that plays episodes should pass each at its defaults."""


def _shown(state: int) -> Any:
    return (np.arange(_STATES) == state).astype(np.float32)


class _Task(gymnasium.Env[Any, Any]):
    """A Box action from -1 to 1 mixes the two choices' payments, and the chances of their paths."""

    def __init__(self, name: str, box: bool) -> None:
        self._task, self._is_box = KNOWN_ANSWERS[name], box
        self.observation_space = spaces.Box(0, 1, (_STATES,))
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)

    def _info(self) -> dict[str, Any]:
        if self._task.masked is None:
            return {}
        return {"action_mask": np.array([1, self._state != self._task.masked], np.int8)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = int(self.np_random.random() < self._task.flagged), 0
        return _shown(self._state), self._info()

    def step(self, action: Any) -> Step:
        share = (float(action[0]) + 1) / 2 if self._is_box else float(action)
        assert not (share and self._state == self._task.masked), "A masked action was taken."
        draw, path = self.np_random.random(2)
        (first, a), (second, b) = (self._task.move(self._state, x, draw) for x in (0, 1))
        self._state, self._steps = b if path < share else a, self._steps + 1
        reward, ended = first + share * (second - first), self._state == _END
        is_cut = not ended and self._steps == self._task.limit
        return _shown(self._state), reward, ended, is_cut, self._info()


def _mistake(policy: Any, task: KnownAnswer) -> str | None:
    for state, best in task.best.items():
        action, _, extras = policy.compute_single_action(
            _shown(state), explore=False, full_fetch=True
        )
        if (np.ravel(action)[0] > 0) != best:
            return f"it chose {action} in state {state}"
        value = extras["q_values"][best] if "q_values" in extras else extras.get("vf_preds")
        if not state and value is not None and abs(value - task.value) > task.within:
            return f"its value is {value:.3g}, not {task.value:.3g}"
    return None


def check_known_answer(
    algorithm: Any,
    task: str,
    timesteps: int,
    config: Mapping[str, Any] | None = None,
    *,
    box: bool = False,
    seeds: int = 5,
) -> None:
    """After `timesteps` on one of `KNOWN_ANSWERS`, four seeds in five choose what is best.

    Their `q_values` or `vf_preds`, where the algorithm has either, must be right too. `box` gives
    the task Box actions in place of Discrete ones.
    """
    given = {**(config or {}), "gamma": GAMMA, "env_config": {"name": task, "box": box}}
    mistakes: list[str] = []
    for seed in range(seeds):
        if len(mistakes) + seeds - seed <= seeds // 5:
            break  # The rest cannot change the verdict.
        with build(algorithm, given | {"seed": seed}, _Task) as trainer:
            while trainer.train()["timesteps_total"] < timesteps:
                continue
            if mistake := _mistake(trainer.get_policy(), KNOWN_ANSWERS[task]):
                mistakes.append(f"On seed {seed} {mistake}.")
    assert len(mistakes) <= seeds // 5, f"{task}: {' '.join(mistakes)}"

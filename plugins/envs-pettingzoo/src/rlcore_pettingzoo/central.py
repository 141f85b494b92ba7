"""What a central critic is shown beside the agent's own observation."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore import ConfigError
from rlcore.api import Array, MisfitError, used_parts
from rlcore_pettingzoo.games import Game, Seat

_log = logging.getLogger("rlcore")


def _numbers(state: Any) -> Array:
    """A nest's numbers in a row, whatever the order of its dicts."""
    if state is None:
        raise TypeError("None is no number")
    if isinstance(state, Mapping):
        state = [state[key] for key in sorted(state, key=str)]
    if isinstance(state, list | tuple) and not all(map(np.isscalar, state)):
        return np.concatenate([np.zeros(0, np.float32), *map(_numbers, state)])
    return np.array(state, np.float32).ravel()


class CentralView:
    """The game's state, or else everyone's observations; and whose value is asked for."""

    def __init__(self, env: Any, *, uses_state: bool) -> None:
        """`env` has been reset."""
        agents = getattr(env, "possible_agents", None) or ()
        self._seats = dict(zip(agents, np.eye(len(agents), dtype=np.float32), strict=True))
        self._nobody = np.zeros(len(agents), np.float32)
        self._spaces: dict[Any, Any] = {}
        self._state_space: Any = getattr(env, "state_space", None)
        self._latest: dict[Game, Array] = {}
        self._fault: Exception | None = None
        self._has_warned = False
        if uses_state:
            try:
                self._size = len(self._flat(env.state()))
            except Exception as error:
                if not agents:
                    raise ConfigError(
                        "multiagent.central_critic needs a game with state() or possible_agents. "
                        f"Its state() gave {error!r}."
                    ) from None
                self._fault = None if isinstance(error, NotImplementedError) else error
                uses_state = False
        elif not agents:
            raise ConfigError("To show everyone's observations, a game needs possible_agents.")
        if not uses_state:
            self._spaces = {
                agent: used_parts(env.observation_space(agent), None)[0] for agent in agents
            }
            if not all(space.is_np_flattenable for space in self._spaces.values()):
                raise ConfigError(
                    "multiagent.central_critic needs a game with state(), as these observations "
                    "have no part of a fixed size."
                )
            self._size = sum(map(spaces.flatdim, self._spaces.values()))
        self.size = self._size + len(agents)

    def _warn(self, error: Exception, instead: str) -> None:
        if not self._has_warned:
            _log.warning("The game's state() gave %r. The central critic sees %s.", error, instead)
        self._has_warned = True

    def _flat(self, state: Any) -> Array:
        space = self._state_space
        is_plain = space is None or isinstance(space, spaces.Box)
        return _numbers(state if is_plain else spaces.flatten(space, state))

    def _state(self, game: Game, seats: Sequence[Seat]) -> Array:
        """Some games have no state once an agent is gone."""
        try:
            state = game.env.state()
        except Exception as error:
            if not (game.left_at and game in self._latest):
                raise
            if not all(seat.terminated for seat in seats):
                self._warn(error, "the last one that it had")
        else:
            self._latest[game] = self._flat(state)
        return self._latest[game]

    def _everyone(self, game: Game) -> Array:
        if self._fault:
            self._warn(self._fault, "everyone's observations")
        seen = ((space, game.observe(agent)) for agent, space in self._spaces.items())
        parts = [
            np.zeros(spaces.flatdim(x)) if obs is None else spaces.flatten(x, obs)
            for x, obs in seen
        ]
        return np.concatenate(parts, dtype=np.float32)  # type: ignore[arg-type]

    def show(self, game: Game, seats: Sequence[Seat]) -> None:
        shared = self._everyone(game) if self._spaces else self._state(game, seats)
        if len(shared) != self._size or not np.isfinite(shared).all():
            what = "the agents' observations" if self._spaces else "state()"
            raise MisfitError(f"{what} must always be {self._size} finite numbers")
        for seat in seats:
            seat.central = np.concatenate([shared, self._seats.get(seat.agent, self._nobody)])

"""What a central critic is shown beside the agent's own observation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore import ConfigError
from rlcore.api import Array, MisfitError, used_parts
from rlcore_pettingzoo.games import Game, Seat


class CentralView:
    """The game's state, or else everyone's observations; and whose value is asked for."""

    def __init__(self, env: Any) -> None:
        """`env` has been reset."""
        agents = getattr(env, "possible_agents", None) or ()
        self._seats = dict(zip(agents, np.eye(len(agents), dtype=np.float32), strict=True))
        self._nobody = np.zeros(len(agents), np.float32)
        self._spaces: dict[Any, Any] = {}
        self._state_space: Any = getattr(env, "state_space", None)
        try:
            self._size = len(self._state(env))
        except NotImplementedError:
            if not agents:
                problem = "multiagent.central_critic needs a game with state() or possible_agents."
                raise ConfigError(problem) from None
            self._spaces = {
                agent: used_parts(env.observation_space(agent), None)[0] for agent in agents
            }
            self._size = sum(map(spaces.flatdim, self._spaces.values()))
        self.size = self._size + len(agents)

    def _state(self, env: Any) -> Array:
        space, state = self._state_space, env.state()
        is_plain = space is None or isinstance(space, spaces.Box)
        return np.array(state if is_plain else spaces.flatten(space, state), np.float32).ravel()

    def _everyone(self, game: Game) -> Array:
        seen = ((space, game.observe(agent)) for agent, space in self._spaces.items())
        parts = [
            np.zeros(spaces.flatdim(x)) if obs is None else spaces.flatten(x, obs)
            for x, obs in seen
        ]
        return np.concatenate(parts, dtype=np.float32)  # type: ignore[arg-type]

    def show(self, game: Game, seats: Sequence[Seat]) -> None:
        shared = self._everyone(game) if self._spaces else self._state(game.env)
        if len(shared) != self._size or not np.isfinite(shared).all():
            what = "the agents' observations" if self._spaces else "state()"
            raise MisfitError(f"{what} must always be {self._size} finite numbers")
        for seat in seats:
            seat.central = np.concatenate([shared, self._seats.get(seat.agent, self._nobody)])

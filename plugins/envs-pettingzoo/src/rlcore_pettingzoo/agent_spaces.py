"""A game's agents, and the spaces that a policy for each one has."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlcore import ConfigError
from rlcore.api import used_parts
from rlcore_pettingzoo.games import Role, Seat, game_of
from rlcore_pettingzoo.players import RandomPlayer

MASK = "action_mask"
_SURVEY_EPISODES, _SURVEY_STEPS = 20, 25


class Form(NamedTuple):
    observation_space: Any
    action_space: Any


def name_of(agent: Any) -> str:
    return "_".join(map(str, agent)) if isinstance(agent, tuple) else str(agent)


def stem_of(agent: Any) -> str:
    return re.sub(r"[_\- ]?\d+$", "", name_of(agent)) or "agent"


def _choices(space: Any) -> int:
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    return int(space.n) if isinstance(space, spaces.Discrete) else 0


def _with_mask(space: Any, size: int) -> spaces.Dict:
    parts = space.spaces if isinstance(space, spaces.Dict) else {"observation": space}
    pairs: list[Any] = [*parts.items(), (MASK, spaces.MultiBinary(size))]
    return spaces.Dict(pairs)


def _masked(size: int, obs: Any, info: Any) -> Any:
    mask = (info or {}).get(MASK)
    if isinstance(mask, tuple):  # Gymnasium's form for MultiDiscrete.
        mask = np.hstack(mask)
    parts = obs if isinstance(obs, Mapping) else {"observation": obs}
    return {**parts, MASK: np.ones(size, np.int8) if mask is None else mask}


def _padded(sizes: tuple[int, int], choices: int, obs: Any, info: Any) -> Any:
    if isinstance(obs, Mapping):
        obs, info = obs["observation"], obs
    values, mask = np.zeros(sizes[0], np.float32), np.zeros(sizes[1], np.int8)
    values[: np.size(obs)], mask[:choices] = np.ravel(obs), (info or {}).get(MASK, 1)
    if not mask.any():  # Such games draw their masks at random too, and judge the move themselves.
        mask[:choices] = 1
    return {"observation": values, MASK: mask}


def _sizes(env: Any, agent: Any) -> tuple[int, int] | None:
    """Of its observation and its choice, if padding can serve it."""
    seen, actions = env.observation_space(agent), env.action_space(agent)
    if isinstance(seen, spaces.Dict) and seen.keys() <= {"observation", MASK}:
        seen = seen.get("observation")
    if isinstance(seen, spaces.Box) and isinstance(actions, spaces.Discrete) and not actions.start:
        return int(np.prod(seen.shape)), int(actions.n)
    return None


class AgentSpaces:
    """It plays `env` from fixed seeds, so that every worker finds the same.

    A game without `possible_agents` is surveyed in random play. Where agents of one stem differ
    in their spaces, all are padded to one form, with room for larger ones than were met.
    """

    def __init__(self, env: Any, keys: Sequence[Any] | None) -> None:
        self._keys, self._has_info_masks = keys, False
        self._padding: tuple[int, int] | None = None
        self.left_out: list[str] = []
        self.is_open = not getattr(env, "possible_agents", None)
        self.forms: dict[Any, Form] = {}
        """Of the agents that are known."""
        met = self._survey(env)
        if not self.is_open:
            self.forms = {agent: self.form(env, agent) for agent in env.possible_agents}
            return
        firsts = {stem_of(agent): form for agent, form, _ in met}
        if any(form != firsts[stem_of(agent)] for agent, form, _ in met):
            for agent in (agent for agent, _, sizes in met if sizes is None):
                raise ConfigError(
                    f"The spaces of agents such as {agent!r} change as the game runs. That needs "
                    "Box observations and Discrete actions; otherwise give each stem fixed spaces."
                )
            largest = np.max([sizes for _, _, sizes in met], axis=0).tolist()
            self._padding = 2 ** largest[0].bit_length(), 2 ** largest[1].bit_length()
        self.forms = {agent: self._form(form) for agent, form, _ in met}

    def _survey(self, env: Any) -> list[tuple[Any, Form, Any]]:
        game, player, met = game_of(env), RandomPlayer(np.random.default_rng(0)), []

        def fit(size: int, obs: Any, info: Any) -> Any:
            is_needed = MASK in (info or ()) and not (isinstance(obs, Mapping) and MASK in obs)
            self._has_info_masks |= is_needed
            obs = _masked(size, obs, info) if is_needed else obs
            return obs if isinstance(obs, Mapping) and np.any(obs.get(MASK)) else None

        def role_of(agent: Any) -> Role:
            form = Form(env.observation_space(agent), env.action_space(agent))
            met.append((agent, form, _sizes(env, agent)))
            return Role("", player, partial(fit, _choices(form.action_space)), form.action_space)

        for seed in range(_SURVEY_EPISODES if self.is_open else 1):
            shown: list[Seat] = game.start(seed, role_of)
            while self.is_open and game.movers and game.length < _SURVEY_STEPS:
                player.see(shown)
                player.act()
                shown = game.step()
            player.see([])
        return met

    @property
    def is_padded(self) -> bool:
        return self._padding is not None

    def _needs_mask(self, form: Form) -> bool:
        has_own = isinstance(form[0], spaces.Dict) and MASK in form[0].spaces
        return self._has_info_masks and not has_own and bool(_choices(form.action_space))

    def _form(self, own: Form) -> Form:
        seen, actions = own
        if self._padding:
            seen = spaces.Box(-np.inf, np.inf, self._padding[:1])
            actions = spaces.Discrete(self._padding[1])
        if self._padding or self._needs_mask(own):
            seen = _with_mask(seen, _choices(actions))
        seen, left_out = used_parts(seen, self._keys)
        self.left_out += [part for part in left_out if part not in self.left_out]
        return Form(seen, actions)

    def form(self, env: Any, agent: Any) -> Form:
        return self._form(Form(env.observation_space(agent), env.action_space(agent)))

    def fit(self, env: Any, agent: Any, *, pad: bool) -> Callable[[Any, Any], Any] | None:
        """How the agent's observations are brought into its form, or only given their mask."""
        own = Form(env.observation_space(agent), env.action_space(agent))
        if not (pad and self._padding):
            return partial(_masked, _choices(own[1])) if self._needs_mask(own) else None
        sizes = _sizes(env, agent)
        if sizes is None or sizes[0] > self._padding[0] or sizes[1] > self._padding[1]:
            raise ConfigError(
                f"{agent!r} has the spaces {own[0]} and {own[1]}, beyond any that the game showed "
                "at first. Give its agents fixed spaces."
            )
        return partial(_padded, self._padding, sizes[1])

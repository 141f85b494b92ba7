"""A game's agents, and the spaces that a policy for each one has."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlcore import ConfigError
from rlcore.api import ModelSettings, Spaces, used_parts
from rlcore_pettingzoo.games import Role, Seat, TurnBased, game_of
from rlcore_pettingzoo.masks import (
    MASK,
    has_mask,
    has_only_info_mask,
    mask_size,
    space_with_mask,
    with_mask,
)
from rlcore_pettingzoo.players import RandomPlayer

_OPENINGS, _OPENING_STEPS, _LATER_STEPS = 20, 25, 2000
"""A survey plays the first steps of many episodes, and then so many steps of whole ones."""


class Form(NamedTuple):
    observation_space: Any
    action_space: Any


class _Met(NamedTuple):
    agent: Any
    form: Form
    sizes: tuple[int, int] | None
    is_early: bool


def name_of(agent: Any) -> str:
    return "_".join(map(str, agent)) if isinstance(agent, tuple) else str(agent)


def stem_of(agent: Any) -> str:
    return re.sub(r"[_\- ]?\d+$", "", name_of(agent)) or "agent"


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


def _room(met: Sequence[_Met], part: int) -> int:
    """The openings decide where they can, because saved weights depend on it."""
    sizes = [(x.sizes[part], x.is_early) for x in met if x.sizes]
    room: int = 2 ** max(size for size, is_early in sizes if is_early).bit_length()
    largest = max(sizes)[0]
    return room if largest <= room else 2 ** largest.bit_length()


class AgentSpaces:
    """It plays `env` from fixed seeds, so that every worker finds the same.

    A game without `possible_agents` is surveyed in random play. Where agents of one stem differ
    in their spaces, all are padded to one form, with room for larger ones than were met.
    """

    def __init__(self, env: Any, keys: Sequence[Any] | None, settings: Any) -> None:
        self._keys, self._settings, self._has_info_masks = keys, settings, False
        self._padding: tuple[int, int] | None = None
        self.left_out: list[str] = []
        self.is_open = not getattr(env, "possible_agents", None)
        self.forms: dict[Any, Form] = {}
        """Of the agents that are known."""
        met = self._survey(env)
        if not self.is_open:
            self.forms = {agent: self.form(env, agent) for agent in env.possible_agents}
            return
        by_stem = {stem_of(x.agent): x.form for x in met}
        if any(x.form != by_stem[stem_of(x.agent)] for x in met):
            for agent in (x.agent for x in met if x.sizes is None):
                raise ConfigError(
                    f"The spaces of agents such as {agent!r} change as the game runs. That needs "
                    "Box observations and Discrete actions; otherwise give each stem fixed spaces."
                )
            self._padding = _room(met, 0), _room(met, 1)
        forms = {x.agent: x.form for x in met}
        self.forms = {agent: self._form(form) for agent, form in forms.items()}

    def _survey(self, env: Any) -> list[_Met]:
        game, player, met = game_of(env), RandomPlayer(np.random.default_rng(0)), []

        def fit(codecs: Callable[[], Spaces], obs: Any, info: Any) -> Any:
            if has_only_info_mask(obs, info):
                self._has_info_masks, obs = True, with_mask(codecs(), obs, info)
            return obs if isinstance(obs, Mapping) and np.any(obs.get(MASK)) else None

        def role_of(agent: Any) -> Role:
            form = Form(env.observation_space(agent), env.action_space(agent))
            met.append(_Met(agent, form, _sizes(env, agent), seed < _OPENINGS))
            codecs = cache(partial(self._codecs, form.action_space))
            return Role("", player, partial(fit, codecs), form.action_space)

        def play(steps: int) -> None:
            shown: list[Seat] = game.start(seed, role_of)
            for agent in env.agents if isinstance(game, TurnBased) else ():
                if has_only_info_mask(None, env.infos.get(agent)):
                    self._has_info_masks |= not has_mask(env.observation_space(agent))
            while game.movers and game.length < steps:
                player.see(shown)
                player.act()
                shown = game.step()

        later = 0
        for seed in range(_OPENINGS if self.is_open else 1):  # noqa: B007
            play(_OPENING_STEPS * self.is_open)
            later = _LATER_STEPS if self.is_open and game.movers else later
        while later > 0:
            seed += 1
            play(later)
            later -= game.length
        return met

    @property
    def is_padded(self) -> bool:
        return self._padding is not None

    def _needs_mask(self, form: Form) -> bool:
        return self._has_info_masks and not has_mask(form[0]) and bool(mask_size(form[1]))

    def _codecs(self, action_space: Any) -> Spaces:
        plain = self._settings.model_copy(update={"model": ModelSettings.model_construct()})
        return Spaces(spaces.Discrete(1), action_space, plain)

    def _form(self, own: Form) -> Form:
        seen, actions = own
        if self._padding:
            seen = spaces.Box(-np.inf, np.inf, self._padding[:1])
            actions = spaces.Discrete(self._padding[1])
        if self._padding or self._needs_mask(own):
            seen = space_with_mask(seen, mask_size(actions))
        seen, left_out = used_parts(seen, self._keys, ragged=True)
        self.left_out += [part for part in left_out if part not in self.left_out]
        return Form(seen, actions)

    def form(self, env: Any, agent: Any) -> Form:
        return self._form(Form(env.observation_space(agent), env.action_space(agent)))

    def suits(self, env: Any, agent: Any, form: Form) -> bool:
        """Whether a policy with these spaces can play the agent."""
        if not self._padding:
            return self.form(env, agent) == form
        sizes = _sizes(env, agent)
        return sizes is not None and sizes[0] <= self._padding[0] and sizes[1] <= self._padding[1]

    def fit(self, env: Any, agent: Any, codecs: Spaces | None) -> Callable[[Any, Any], Any] | None:
        """How the agent's observations are brought into the form of a policy with these `codecs`.

        Without, they are only given their mask.
        """
        own = Form(env.observation_space(agent), env.action_space(agent))
        if codecs and self._padding:
            return partial(_padded, self._padding, int(own.action_space.n))
        if not self._needs_mask(own):
            return None
        return partial(with_mask, codecs or self._codecs(own.action_space))

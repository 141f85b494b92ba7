"""Who sits where in each episode: the mapping's policies, and rivals on the other sides."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlcore import ConfigError, Episode
from rlcore.api import Policy
from rlcore_pettingzoo.agent_spaces import name_of, stem_of
from rlcore_pettingzoo.game_set import GameSet
from rlcore_pettingzoo.games import Game, Role
from rlcore_pettingzoo.players import FunctionPlayer, NetworkPlayer, Player, RandomPlayer
from rlcore_pettingzoo.recorder import Recorder

POOL, OPPONENT, _UNFORESEEN = "pool", "opponent", "unforeseen agents"


class Rival(NamedTuple):
    """It takes all sides but one."""

    label: str
    players: Mapping[str, Player]
    """By the id of the policy whose agents each one takes over."""
    rating: float = 0.0


class Outcome(NamedTuple):
    reward: float
    """The mean return of our side's agents."""
    score: float
    """1, 0.5 or 0 where that is above, at or below the rival's."""


class Match:
    """Who plays each agent in one episode."""

    def __init__(
        self, matchmaker: "Matchmaker", game: Game, rival: Rival | None, turn: int
    ) -> None:
        self._matchmaker, self._game, self.rival, self._turn = matchmaker, game, rival, turn
        if rival and rival.label in matchmaker.trained:
            raise ConfigError(f"Results name the other side {rival.label!r}. Rename that policy.")
        self._number = int(matchmaker.rng.integers(2**31)) if matchmaker.lineup.is_drawn else 0
        self._ids: dict[Any, str] = {}
        self.side: str | None = None

    def _id(self, agent: Any) -> str:
        if agent not in self._ids:
            self._ids[agent] = self._matchmaker.policy_of(self._game.env, agent, self._number)
        return self._ids[agent]

    def _side_of(self, agent: Any) -> str:
        """Sides are policies where there are several; or else teams by stem; or else agents."""
        assert self.rival is not None
        if len(self.rival.players) > 1:
            return self._id(agent)
        (agents,) = (self._matchmaker.lineup.agents[key] for key in self.rival.players)
        return stem_of(agent) if len(set(map(stem_of, agents))) > 1 else name_of(agent)

    def __call__(self, agent: Any) -> Role:
        matchmaker, rival, key = self._matchmaker, self.rival, self._id(agent)
        label, player = key, matchmaker.players[key]
        if rival and key in rival.players:
            if self.side is None:
                agents = [*self._game.env.agents, agent]
                ours = [self._side_of(x) for x in agents if self._id(x) in matchmaker.trained]
                sides = sorted(set(ours)) or [""]
                self.side = sides[self._turn % len(sides)]
            if self._side_of(agent) != self.side:
                label, player = rival.label, rival.players[key]
        return Role(label, player, *matchmaker.seating(self._game.env, agent, key, player))

    def episode(self) -> tuple[Episode, Outcome | None]:
        """There is an outcome where both our side and a rival have played."""
        game, returns = self._game, dict[str, list[float]]()
        for agent, total in game.returns.items():
            returns.setdefault(game.roles[agent].label, []).append(total)
        total = sum(game.returns.values())
        episode = Episode(total, game.length, 0, game.table, dict(game.infos), {}, returns)
        theirs = returns.get(self.rival.label) if self.rival else None
        ours = [x for key in self._matchmaker.trained for x in returns.get(key, ())]
        if not theirs or not ours:
            return episode, None
        own, other = sum(ours) / len(ours), sum(theirs) / len(theirs)
        return episode, Outcome(own, 0.5 if own == other else float(own > other))


class Matchmaker:
    """The players of one run of episodes. `recorders` has one for each policy that learns."""

    def __init__(
        self,
        game_set: GameSet,
        policies: Mapping[str, Policy],
        recorders: Mapping[str, Recorder],
        rng: np.random.Generator,
    ) -> None:
        self._agent_spaces, self.lineup = game_set.agent_spaces, game_set.lineup
        self.trained, self.rng = game_set.trained, rng
        self.warnings: dict[str, None] = {}
        """In the order in which they arose, each once."""
        self.players: dict[str, Player] = {_UNFORESEEN: RandomPlayer(rng)}
        for key in self.lineup.agents:
            if script := self.lineup.script(key):
                self.players[key] = (
                    RandomPlayer(rng) if script == "random" else FunctionPlayer(script)
                )
            elif key in policies:
                self.players[key] = game_set.network(key, policies[key], recorders.get(key))
            else:
                raise ConfigError(f"The game needs the policy {key!r}, not {', '.join(policies)}.")
        self._seatings: dict[Any, tuple[Any, Any]] = {}

    def policy_of(self, env: Any, agent: Any, episode: int) -> str:
        """The policies are fixed before play, so a kind that the survey missed borrows one."""
        wanted, forms = self.lineup.policy_of(agent, episode), self.lineup.forms
        if not self._agent_spaces.is_open or self.lineup.script(wanted):
            return wanted
        for key in (key for key in (wanted, *self.trained) if key in forms):
            if self._agent_spaces.suits(env, agent, forms[key]):
                break
        else:
            key = _UNFORESEEN
        if key != wanted:
            fate = "move at random" if key == _UNFORESEEN else f"share the policy {key!r}"
            text = (
                f"Agents of the kind {stem_of(agent)!r} are unlike any that the game showed before "
                f"training, so they {fate}. Give the game possible_agents, and a new run gives "
                "them a policy of their own."
            )
            self.warnings[text] = None
        return key

    def seating(self, env: Any, agent: Any, policy_id: str, player: Player) -> tuple[Any, Any]:
        """An agent's `fit` and action space under this player, once they are known to suit."""
        codecs = player.policy.spaces if isinstance(player, NetworkPlayer) else None
        agent_spaces, key = self._agent_spaces, (agent, policy_id, codecs)
        if found := self._seatings.get(key):
            return found
        if codecs and not agent_spaces.is_open:
            form = agent_spaces.form(env, agent)
            self.lineup.check(agent, form, policy_id, self.lineup.forms[policy_id])
        found = agent_spaces.fit(env, agent, codecs), env.action_space(agent)
        if not agent_spaces.is_open:
            self._seatings[key] = found
        return found

"""A worker's games, and all that is known of them before they are played."""

from contextlib import ExitStack
from typing import Any

from pettingzoo import ParallelEnv
from pydantic import ValidationError

from rlcore import ConfigError
from rlcore.api import Policy, SourceContext, blamed
from rlcore_pettingzoo.agent_spaces import AgentSpaces
from rlcore_pettingzoo.central import CentralView
from rlcore_pettingzoo.games import game_of
from rlcore_pettingzoo.league import SelfPlay
from rlcore_pettingzoo.mapping import Lineup
from rlcore_pettingzoo.players import NetworkPlayer
from rlcore_pettingzoo.recorder import Recorder

_SHARE_IN_OPEN_GAMES = 8


def _self_play(given: Any) -> SelfPlay | None:
    try:
        return None if given is False else SelfPlay.model_validate({} if given is True else given)
    except ValidationError as error:
        first, keys = error.errors()[0], ", ".join(SelfPlay.model_fields)
        raise ConfigError(
            f"multiagent.self_play.{first['loc'][0]} cannot be {first['input']!r}: {first['msg']}. "
            f"The block takes {keys}."
        ) from None


class GameSet:
    def __init__(self, context: SourceContext, first: Any) -> None:
        self.settings, self.teams, factory = context.settings, context.multiagent, context.env
        count, self.spectator = self.settings.num_envs_per_worker, context.spectator
        self.evaluation_episodes = context.evaluation_episodes
        envs = factory.several(
            min(count, context.evaluation_episodes or count), context.worker_index, first
        )
        self.games = [game_of(env, table) for table, env in enumerate(envs)]
        self.label = factory.label(context.worker_index)
        try:
            with blamed(self.label):
                self._study(first, factory.observation_keys)
        except BaseException:
            self.close()
            raise

    def _study(self, env: Any, keys: Any) -> None:
        if self.settings.terminal_on_life_loss:
            raise ConfigError("terminal_on_life_loss is for one agent, not a game. Turn it off.")
        self.self_play = _self_play(self.teams.self_play)
        self.agent_spaces = agent_spaces = AgentSpaces(env, keys, self.settings)
        self.lineup = lineup = Lineup(self.teams, agent_spaces)
        self.central = CentralView(env) if self.teams.central_critic else None
        self.trained = list(filter(self.teams.trains, lineup.forms))
        self.shares = dict.fromkeys(lineup.agents, 1)
        """How many agents of one game a call of each policy serves."""
        for key, agents in lineup.agents.items() if isinstance(env, ParallelEnv) else ():
            self.shares[key] = _SHARE_IN_OPEN_GAMES if agent_spaces.is_open else max(len(agents), 1)
        seats = {agent for key in self.trained for agent in lineup.agents[key]}
        if self.self_play and len(seats) < 2:
            raise ConfigError(
                f"multiagent.self_play needs two agents that learn. The mapping is: {lineup}."
            )

    def network(
        self, policy_id: str, policy: Policy, recorder: Recorder | None = None
    ) -> NetworkPlayer:
        explore = False if self.teams.is_guest(policy_id) else None
        return NetworkPlayer(policy, len(self.games), self.shares[policy_id], explore, recorder)

    def close(self) -> None:
        games, self.games = self.games, []
        with ExitStack() as stack:
            for game in games:
                stack.callback(game.env.close)

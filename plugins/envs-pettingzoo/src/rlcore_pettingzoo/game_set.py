"""A worker's games, and all that is known of them before they are played."""

from contextlib import ExitStack
from numbers import Integral
from typing import Any

from gymnasium.spaces import Box
from pettingzoo import ParallelEnv
from pydantic import ValidationError

from rlcore import ConfigError
from rlcore.api import Policy, PolicySpaces, SourceContext, blamed
from rlcore_pettingzoo.agent_spaces import AgentSpaces
from rlcore_pettingzoo.central import CentralView
from rlcore_pettingzoo.games import game_of
from rlcore_pettingzoo.league import SelfPlay
from rlcore_pettingzoo.mapping import Lineup
from rlcore_pettingzoo.players import NetworkPlayer
from rlcore_pettingzoo.recorder import Recorder

_SHARE_IN_OPEN_GAMES = 8
_MOST_UNASKED = 512
"""Numbers for a central critic. More would drown the agent's own, and slow every step."""


def _self_play(given: Any) -> SelfPlay | None:
    try:
        return None if given is False else SelfPlay.model_validate({} if given is True else given)
    except ValidationError as error:
        first, keys = error.errors()[0], ", ".join(SelfPlay.model_fields)
        raise ConfigError(
            f"multiagent.self_play.{first['loc'][0]} cannot be {first['input']!r}: {first['msg']}. "
            f"The block takes {keys}."
        ) from None


def _max_cycles(env: Any) -> int:
    """The time limit, by the name that PettingZoo's own games give it. 0 where there is none."""
    stated = getattr(getattr(env, "unwrapped", env), "max_cycles", None)
    return max(int(stated), 0) if isinstance(stated, Integral) else 0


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
                self._study(first, context)
        except BaseException:
            self.close()
            raise

    def _study(self, env: Any, context: SourceContext) -> None:
        if self.settings.terminal_on_life_loss:
            raise ConfigError("terminal_on_life_loss is for one agent, not a game. Turn it off.")
        self.self_play = _self_play(self.teams.self_play)
        keys = context.env.observation_keys
        self.agent_spaces = agent_spaces = AgentSpaces(env, keys, self.settings)
        self.lineup = lineup = Lineup(self.teams, agent_spaces)
        self.trained = list(filter(self.teams.trains, lineup.forms))
        self.max_cycles = _max_cycles(env) if len(agent_spaces.forms) > 1 else 0
        self.central = self._central(env, context)
        self.shares = dict.fromkeys(lineup.agents, 1)
        """How many agents of one game a call of each policy serves."""
        for key, agents in lineup.agents.items() if isinstance(env, ParallelEnv) else ():
            self.shares[key] = _SHARE_IN_OPEN_GAMES if agent_spaces.is_open else max(len(agents), 1)
        seats = {agent for key in self.trained for agent in lineup.agents[key]}
        if self.self_play and len(seats) < 2:
            raise ConfigError(
                f"multiagent.self_play needs two agents that learn. The mapping is: {lineup}."
            )

    def _central(self, env: Any, context: SourceContext) -> CentralView | None:
        """Unasked, it is offered where a fixed few learn side by side from plain numbers."""
        if asked := self.teams.central_critic:
            return CentralView(env, uses_state=asked is True)
        seen = [form.observation_space for form in self.agent_spaces.forms.values()]
        if (
            context.takes_central is None
            or self.agent_spaces.is_open
            or len(self.trained) < len(self.lineup.agents)
            or not all(isinstance(x, Box) and len(x.shape) == 1 for x in seen)
        ):
            return None
        view, first = CentralView(env, uses_state=False), next(iter(self.lineup.forms.values()))
        shown = PolicySpaces(*first, 1, view.size, self.max_cycles)
        return view if view.size <= _MOST_UNASKED and context.takes_central(shown) else None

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

"""Whole episodes that nobody learns from: evaluation and videos, perhaps against an opponent."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rlcore
from rlcore import ConfigError, Episode
from rlcore.api import Policy, check_spaces
from rlcore_pettingzoo.arena import Arena
from rlcore_pettingzoo.game_set import GameSet
from rlcore_pettingzoo.games import Game
from rlcore_pettingzoo.matchmaking import OPPONENT, Match, Matchmaker, Rival
from rlcore_pettingzoo.players import Player, RandomPlayer


class Evaluation:
    def __init__(self, game_set: GameSet, policies: Mapping[str, Policy], seed: int) -> None:
        self._game_set, self._seed = game_set, seed
        self._matchmaker = Matchmaker(game_set, policies, {}, np.random.default_rng(seed))
        first = next(iter(policies.values()))
        self._limit = game_set.settings.evaluation_max_episode_steps
        self._rival = self._opponent(first.explores) if game_set.teams.opponent else None
        self._turns = itertools.count()

    def _opponent(self, explores: bool) -> Rival:
        game_set, rng = self._game_set, self._matchmaker.rng
        lineup, players = game_set.lineup, dict[str, Player]()
        if len(game_set.agent_spaces.forms) < 2:
            raise ConfigError("An opponent needs a game with two agents.")
        for key, agents in lineup.agents.items():
            is_ours = game_set.trained == [key] and len(lineup.agents) > 1
            if is_ours or game_set.teams.opponent.lower() == "random":
                players[key] = RandomPlayer(rng)  # Our only side is never taken over.
                continue
            try:
                policy = rlcore.load_policy(game_set.teams.opponent, policy_id=key)
            except ConfigError:
                policy = rlcore.load_policy(game_set.teams.opponent)
            for agent in agents:
                check_spaces(
                    policy.spaces,
                    *game_set.agent_spaces.forms[agent],
                    f"Against the opponent, {agent!r}",
                )
            policy.explores, policy.acting_rng = explores, rng
            players[key] = game_set.network(key, policy)
        return Rival(OPPONENT, players)

    def _arena(self, games: Sequence[Game], done: int) -> Arena:
        self._matches: dict[Game, Match] = {}

        def new_match(game: Game) -> Match:
            self._matches[game] = Match(self._matchmaker, game, self._rival, next(self._turns))
            return self._matches[game]

        self._episodes: list[Episode] = []
        seed = (self._seed + done) % (2**31 - len(games))
        return Arena(games, seed, new_match, spectator=self._game_set.spectator)

    def _ended(self, game: Game) -> bool:
        if game.movers:
            logging.getLogger("rlcore").warning(
                "An episode was cut off at evaluation_max_episode_steps (%d).", self._limit
            )
        episode, score = (match := self._matches[game]).episode()
        for name, value in (
            {"win": 1.0, "draw": 0.5, "loss": 0.0}.items() if score is not None else ()
        ):
            episode.custom_metrics |= dict.fromkeys(
                [name, f"{name}_as_{match.side}"], score == value
            )
        if self._game_set.spectator:
            self._game_set.spectator.end(episode)
        self._episodes.append(episode)
        return False

    def episodes(self, count: int) -> Iterator[Sequence[Episode]]:
        """In waves, one episode to a game, so that short ones are not over-counted."""
        games = self._game_set.games
        for done in range(0, count, len(games)):
            arena = self._arena(games[: count - done], done)
            while arena.games:
                arena.step(self._ended, self._limit)
                yield self._episodes
                self._episodes = []

    def frames(self) -> Iterator[Any]:
        game = self._game_set.games[0]
        arena = self._arena([game], 0)
        while True:
            try:
                image = game.env.render()
            except NotImplementedError:
                image = None
            if image is None or isinstance(image, str):
                raise ConfigError(
                    "There is nothing to film: the game's render() must return an RGB array. It is "
                    "made with render_mode='rgb_array' if it takes it."
                )
            yield image
            if not arena.games:
                return
            arena.step(self._ended, self._limit)

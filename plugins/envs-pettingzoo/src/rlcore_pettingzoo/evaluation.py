"""Whole episodes that nobody learns from: evaluation and videos, perhaps against an opponent."""

import logging
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import rlcore
from rlcore import ConfigError, Episode
from rlcore.api import Policy, Spectator, check_spaces, leaves_of
from rlcore_pettingzoo.arena import Arena
from rlcore_pettingzoo.game_set import GameSet
from rlcore_pettingzoo.games import Game
from rlcore_pettingzoo.matchmaking import OPPONENT, Match, Matchmaker, Outcome, Rival
from rlcore_pettingzoo.players import NetworkPlayer, Player, RandomPlayer

_TRIALS = 12
"""The most uncounted games that show whether two sides repeat themselves."""
_SCORES = {"win": 1.0, "draw": 0.5, "loss": 0.0}


class _Played(NamedTuple):
    episode: Episode
    outcome: Outcome | None
    side: str | None
    course: int
    """Equal for games with the same sides, moves and returns."""
    moves: float
    """Of the mean agent."""


class Evaluation:
    def __init__(self, game_set: GameSet, policies: Mapping[str, Policy], seed: int) -> None:
        self._game_set, self._seed, self._ours = game_set, seed, policies
        self._matchmaker = Matchmaker(game_set, policies, {}, np.random.default_rng(seed))
        self._limit = game_set.settings.evaluation_max_episode_steps
        self._explores, self._random_moves = next(iter(policies.values())).explores, 0
        self._theirs: dict[str, Any] = {}
        self._rival = self._opponent() if game_set.teams.opponent else None

    def _opponent(self) -> Rival:
        game_set, rng = self._game_set, self._matchmaker.rng
        lineup, forms, players = game_set.lineup, game_set.agent_spaces.forms, dict[str, Player]()
        if len(forms) < 2:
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
                check_spaces(policy.spaces, *forms[agent], f"Against the opponent, {agent!r}")
            policy.explores, policy.acting_rng = self._explores, rng
            self._theirs[key] = policy
            players[key] = NetworkPlayer(policy, len(game_set.games), game_set.shares[key], None)
        return Rival(OPPONENT, players)

    def _wave(
        self, count: int, first: int, spectator: Spectator | None, turn: int = 0
    ) -> Iterator[list[_Played]]:
        """Play one episode in each of `count` games. Yield at the start, and after every step.

        `first` numbers the first of them. Played again with `turn` 1, they have the next sides.
        """
        games = self._game_set.games[:count]
        seed = (self._seed + first) % (2**31 - len(self._game_set.games))
        matches = {
            game: Match(self._matchmaker, game, self._rival, seed + game.table + turn)
            for game in games
        }
        courses, moves = dict.fromkeys(games, 0), {game: Counter[Any]() for game in games}
        chance, ended = RandomPlayer(np.random.default_rng([seed, 0])), list[_Played]()
        for place, (key, theirs) in enumerate(self._theirs.items(), 1):
            # The draws stay with the seats, so that luck favours each side once.
            both: list[Any] = [self._ours.get(key, theirs), theirs]
            for side, policy in enumerate(both):
                policy.acting_rng = np.random.default_rng([seed, place, side ^ turn])

        def on_end(game: Game) -> bool:
            course = hash((courses[game], matches[game].side, *game.returns.values()))
            mean = moves[game].total() / len(moves[game]) if moves[game] else 0
            ended.append(_Played(*matches[game].episode(), matches[game].side, course, mean))
            return False

        arena = Arena(games, seed, matches.__getitem__, spectator=spectator)
        yield []
        while arena.games:
            arena.choose()
            for game in arena.games if self._theirs else ():
                for seat in game.movers:
                    moves[game][seat.agent] += 1
                    if moves[game][seat.agent] <= self._random_moves:
                        chance.overrule(seat)
                    parts = [np.asarray(x).tobytes() for _, x in leaves_of(seat.action)]
                    courses[game] = hash((courses[game], *parts))
            arena.step(on_end, self._limit)
            yield ended
            ended = []

    def _trial(self, first: int) -> Generator[Sequence[Episode], None, tuple[bool, list[_Played]]]:
        """Whether the games differ enough. Greedy ones need only show that chance has a say."""
        played: list[_Played] = []
        while len(played) < _TRIALS:
            count = min(len(self._game_set.games), _TRIALS - len(played))
            for ended in self._wave(count, first + len(played), None):
                played += ended
                yield []
            courses, sides = {x.course for x in played}, {x.side for x in played}
            if len(courses) > (_TRIALS // 2 if self._explores else len(sides)):
                return True, played
        return False, played

    def _vary(self, first: int) -> Generator[Sequence[Episode], None, bool]:
        """Bring in chance until the games differ. Return whether our side has several seats."""
        while True:
            differ, played = yield from self._trial(first)
            moves = sum(x.moves for x in played) / len(played)
            if differ or (self._explores and 2 * (self._random_moves + 1) >= moves):
                return len({x.side for x in played}) > 1
            self._random_moves += self._explores
            self._explores = True
            for policy in (*self._ours.values(), *self._theirs.values()):
                policy.explores = True

    def _reported(self, played: _Played, is_new: bool) -> Episode:
        episode, outcome, side, *_ = played
        if self._game_set.games[episode.env_index].movers:
            logging.getLogger("rlcore").warning(
                "An episode was cut off at evaluation_max_episode_steps (%d).", self._limit
            )
        if outcome:
            episode.custom_metrics["own_reward"] = outcome.reward
            for name, score in _SCORES.items():
                names = name, f"{name}_as_{side}"
                episode.custom_metrics |= dict.fromkeys(names, outcome.score == score)
        if self._theirs:
            how = {"sampled": self._explores, "random_moves": self._random_moves}
            episode.custom_metrics |= {"distinct": is_new, **how}
        if self._game_set.spectator:
            self._game_set.spectator.end(episode)
        return episode

    def episodes(self, count: int) -> Iterator[Sequence[Episode]]:
        """In waves, one episode to a game, so that short ones are not over-counted."""
        game_set, turns, seen = self._game_set, 1, set[int]()
        if self._theirs and max(count, game_set.evaluation_episodes) > 2:
            turns += yield from self._vary(count)
        # With two turns each wave is played twice, and the sides change places.
        sizes = [(count + turns - 1 - turn) // turns for turn in range(turns)]
        for first in range(0, sizes[0], len(game_set.games)):
            for turn, size in enumerate(sizes):
                width = min(size - first, len(game_set.games))
                for ended in self._wave(width, first, game_set.spectator, turn):
                    episodes = []
                    for played in ended:
                        episodes.append(self._reported(played, played.course not in seen))
                        seen.add(played.course)
                    yield episodes

    def frames(self) -> Iterator[Any]:
        for _ in self._wave(1, 0, None):
            try:
                image = self._game_set.games[0].env.render()
            except NotImplementedError:
                image = None
            if image is None or isinstance(image, str):
                raise ConfigError(
                    "There is nothing to film: the game's render() must return an RGB array. It is "
                    "made with render_mode='rgb_array' if it takes it."
                )
            yield image

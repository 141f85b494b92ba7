"""The source of fragments and episodes for a PettingZoo game."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from rlcore import Episode
from rlcore.api import Policy, PolicySpaces, Sampled, Source, SourceContext, blamed
from rlcore_pettingzoo.arena import Arena
from rlcore_pettingzoo.evaluation import Evaluation
from rlcore_pettingzoo.game_set import GameSet
from rlcore_pettingzoo.games import Game, Seat
from rlcore_pettingzoo.league import League, Notes, PastSelf
from rlcore_pettingzoo.matchmaking import POOL, Match, Matchmaker, Rival
from rlcore_pettingzoo.recorder import Recorder

_PAY_WAIT = 1000
"""Steps for which an agent's last move waits for pay that comes after it has left."""


class GameSource(Source):
    reports_episodes = True

    def __init__(self, context: SourceContext, first: Any) -> None:
        self._game_set, self._seed = GameSet(context, first), context.seed
        self.num_envs = len(self._game_set.games)
        self.left_out = self._game_set.agent_spaces.left_out
        self.render_fps = getattr(first, "metadata", {}).get("render_fps") or 30
        self._arena: Arena | None = None
        self._pool: Sequence[PastSelf] = ()
        self._rivals: dict[int, Rival] = {}
        self._played = 0
        """Steps of each game."""
        self._first_returns: dict[Any, float] | None = None
        self._extra: dict[str, Sequence[str]] = {}
        self._lives = itertools.count(1)

    def keep(self, policy_id: str, columns: Sequence[str]) -> None:
        self._extra[policy_id] = columns

    def spaces_by_policy(self) -> Mapping[str, PolicySpaces]:
        game_set = self._game_set
        central, limit = game_set.central.size if game_set.central else 0, game_set.max_cycles
        return {
            key: PolicySpaces(*form, self.num_envs * game_set.shares[key], central, limit)
            for key, form in game_set.lineup.forms.items()
        }

    def environments(self) -> Sequence[Any]:
        return [game.env for game in self._game_set.games]

    def coordinator(self) -> League:
        game_set = self._game_set
        lineup, settings = game_set.lineup, game_set.settings
        return League(
            str(lineup),
            list(lineup.agents),
            game_set.self_play,
            settings.metrics_num_episodes_for_smoothing,
            evaluates=bool(settings.evaluation_interval),
            has_opponent=bool(game_set.teams.opponent),
        )

    def receive(self, news: Sequence[PastSelf]) -> None:
        self._pool, self._rivals = news, {}

    def _begin(self, policies: Mapping[str, Policy]) -> Arena:
        game_set, rng = self._game_set, np.random.default_rng(self._seed)
        trained = {key: policies[key] for key in game_set.trained}
        self._recorders = {
            k: Recorder(x.spaces, x.settings.model.max_seq_len, self._extra.get(k, ()), self._lives)
            for k, x in trained.items()
        }
        self._matches: dict[Game, Match] = {}
        self._matchmaker = matchmaker = Matchmaker(game_set, policies, self._recorders, rng)

        def new_match(game: Game) -> Match:
            rival, turn, options = None, 0, game_set.self_play
            if options and self._pool and rng.random() >= options.current_share:
                rival, turn = self._past_self(policies, rng), int(rng.integers(2**31))
            self._matches[game] = Match(matchmaker, game, rival, turn)
            return self._matches[game]

        first = game_set.trained[0]
        share, reported = game_set.shares[first], trained[first].exploration.reported()
        self._reported = np.broadcast_to(reported, self.num_envs * share)[::share].tolist()
        self._steps, self._episodes, self._notes = 0, list[Episode](), Notes()
        # Simulators commonly take seeds below 2^31.
        seed = self._seed % (2**31 - self.num_envs)
        return Arena(game_set.games, seed, new_match, game_set.central, game_set.spectator)

    def _past_self(self, policies: Mapping[str, Policy], rng: np.random.Generator) -> Rival:
        past = self._pool[int(rng.integers(len(self._pool)))]
        if past.timestep not in self._rivals:
            players = {
                key: self._game_set.network(key, policies[key].frozen(weights, past.timestep))
                for key, weights in past.weights.items()
            }
            self._rivals[past.timestep] = Rival(POOL, players, past.rating)
        return self._rivals[past.timestep]

    def _ended(self, game: Game) -> bool:
        match, notes = self._matches[game], self._notes
        episode, outcome = match.episode()
        episode.reported = self._reported[game.table]
        if self._game_set.spectator:
            self._game_set.spectator.end(episode)
        self._episodes.append(episode)
        notes.played.update(episode.policy_rewards)
        self._note_sum(game.returns)
        if match.rival and outcome and episode.reported:
            notes.matches.append((match.rival.rating, outcome.score))
        return True

    def _note_sum(self, returns: dict[Any, float]) -> None:
        first = self._first_returns = self._first_returns or returns
        total, noise = sum(returns.values()), 1e-6 * sum(map(abs, returns.values()))
        self._notes.has_stakes |= noise > 0 and (returns != first or abs(total) < noise)
        self._notes.has_surplus |= abs(total - sum(first.values())) > noise + 1e-12

    def _awaiting_pay(self) -> set[Seat]:
        """Waiting parts a last move from those before it, so it ends where it has proved idle."""
        games = self._game_set.games
        delay = max(game.longest_delay for game in games)
        steps = max(_PAY_WAIT, 4 * delay) if delay or self._played < _PAY_WAIT else 0
        return {seat for game in games for seat in game.awaiting_pay(steps)}

    def sample_by_policy(self, policies: Mapping[str, Policy], deadline: float) -> Sampled | None:
        length = self._game_set.settings.fragment_length(self.num_envs)
        # After a failure the episodes are in an unknown state, so new ones start.
        arena, self._arena = self._arena, None
        with blamed(self._game_set.label):
            arena = arena or self._begin(policies)
            while self._steps < length:
                arena.choose()
                arena.step(self._ended)
                self._steps += 1
                if perf_counter() > deadline:
                    break
        self._arena = arena
        if self._steps < length:
            return None
        held, self._played = self._awaiting_pay(), self._played + length
        fragments = {k: cut for k, x in self._recorders.items() if (cut := x.cut(length, held))}
        notes, episodes, seconds = self._notes, self._episodes, arena.env_seconds
        notes.agent_steps, notes.episodes = arena.agent_steps, len(episodes)
        notes.warnings = list(self._matchmaker.warnings)
        self._steps, self._episodes, self._notes = 0, [], Notes()
        arena.agent_steps, arena.env_seconds = 0, 0.0
        by_agent = self._game_set.teams.count_steps_by == "agent_steps"
        steps = notes.agent_steps if by_agent else length * self.num_envs
        return Sampled(fragments, episodes, steps, seconds, notes)

    def play_episodes(
        self, policies: Mapping[str, Policy], count: int, seed: int
    ) -> Iterator[Sequence[Episode]]:
        with blamed(self._game_set.label):
            yield from Evaluation(self._game_set, policies, seed).episodes(count)

    def frames(self, policies: Mapping[str, Policy], seed: int) -> Iterator[Any]:
        return Evaluation(self._game_set, policies, seed).frames()

    def close(self) -> None:
        self._game_set.close()

"""A worker's games, moved on together a step at a time."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from rlcore.api import Spectator
from rlcore_pettingzoo.central import CentralView
from rlcore_pettingzoo.games import Game, Role, Seat, TurnBased
from rlcore_pettingzoo.players import Player


class Arena:
    """`new_match` is called as each game's episode begins, and says who plays each agent."""

    def __init__(
        self,
        games: Sequence[Game],
        seed: int,
        new_match: Callable[[Game], Callable[[Any], Role]],
        central: CentralView | None = None,
        spectator: Spectator | None = None,
    ) -> None:
        self._spectator = spectator
        self.games, self._new_match, self._central = list(games), new_match, central
        self.agent_steps, self.env_seconds = 0, 0.0
        self._players: Iterable[Player] = ()
        for game in games:
            if central and isinstance(game, TurnBased):
                game.on_last = partial(self._show_last, game)
        self._deal([seat for game in games for seat in self._start(game, seed + game.table)])

    def _show_last(self, game: Game, seat: Seat) -> None:
        assert self._central is not None
        self._central.show(game, [seat])

    def _start(self, game: Game, seed: int | None) -> list[Seat]:
        shown = self._viewed(game, game.start(seed, self._new_match(game)))
        if self._spectator:
            self._spectator.start(game.table)
        return shown

    def _show(self, spectator: Spectator, game: Game, seats: Sequence[Seat]) -> None:
        so_far = spectator.current(game.table)
        reward = sum(game.returns.values()) - (so_far.total_reward if so_far else 0)
        spectator.step(game.table, reward, {seat.agent: seat.info for seat in seats})

    def _viewed(self, game: Game, shown: list[Seat]) -> list[Seat]:
        if self._central and (seats := game.movers if isinstance(game, TurnBased) else shown):
            self._central.show(game, seats)
        return shown

    def _deal(self, shown: list[Seat]) -> None:
        by_player: dict[Player, list[Seat]] = {}
        for seat in shown:
            by_player.setdefault(seat.role.player, []).append(seat)
        for player, seats in by_player.items():
            player.see(seats)
        self._players = by_player

    def choose(self) -> None:
        """Give each game's movers their actions."""
        for player in self._players:
            player.act()

    def step(self, on_end: Callable[[Game], bool], limit: float = float("inf")) -> None:
        """`on_end` gets each game that is over or at `limit`, and says if it starts anew."""
        began, shown = perf_counter(), []
        for game in list(self.games):
            self.agent_steps += len(game.movers)
            shown += (seats := self._viewed(game, game.step()))
            if self._spectator:
                self._show(self._spectator, game, seats)
            if game.movers and game.length < limit:
                continue
            if on_end(game):
                shown += self._start(game, None)
            else:
                self.games.remove(game)
        self.env_seconds += perf_counter() - began
        self._deal(shown)

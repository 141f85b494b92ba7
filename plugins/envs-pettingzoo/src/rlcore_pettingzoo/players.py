"""Whoever chooses for seats: a network, chance or a function.

A player is shown all its seats of all games at once, and then acts for those that are to move.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore.api import Array, Columns, MisfitError, Policy, map_leaves
from rlcore_pettingzoo.games import Seat
from rlcore_pettingzoo.masks import MASK, NESTS, choice_sizes
from rlcore_pettingzoo.recorder import Recorder


class _Scripted:
    _movers: Sequence[Seat] = ()

    def see(self, seats: Sequence[Seat]) -> None:
        self._movers = [seat for seat in seats if not (seat.terminated or seat.truncated)]

    def act(self) -> None:
        for seat in self._movers:
            seat.action = self._choose(seat)

    def _choose(self, seat: Seat) -> Any:
        raise NotImplementedError


class FunctionPlayer(_Scripted):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def _choose(self, seat: Seat) -> Any:
        if (action := self._function(seat.observation)) is None:
            raise MisfitError(f"the function that plays {seat.agent!r} returned no action")
        return action


class RandomPlayer(_Scripted):
    """It draws evenly among the actions that the mask allows."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._copy: tuple[Any, Any] = None, None

    def overrule(self, seat: Seat) -> None:
        """Replace the action that the seat's own player has chosen."""
        seat.action = self._choose(seat)
        if seat.choice is not None:
            seat.choice = seat.role.player.policy.spaces.actions.encode([seat.action])[0]

    def _choose(self, seat: Seat) -> Any:
        space, obs = seat.role.action_space, seat.observation
        mask = obs.get(MASK) if isinstance(obs, Mapping) else None
        if isinstance(space, spaces.Discrete):
            flags = np.ones(space.n) if mask is None else mask
            return int(space.start + self._pick(flags, seat))
        if self._copy[0] is not space:  # The game's own space keeps its random stream.
            self._copy = space, deepcopy(space)
            self._copy[1].seed(int(self._rng.integers(2**31)))
        if mask is None:
            return self._copy[1].sample()
        rest = iter(np.ravel(mask))

        def drawn(leaf: Any) -> Any:
            picks = [self._pick(list(islice(rest, size)), seat) for size in choice_sizes(leaf)]
            if not picks:
                return leaf.sample()
            return (np.reshape(picks, leaf.shape) + leaf.start).astype(leaf.dtype)

        return map_leaves(drawn, self._copy[1], NESTS)

    def _pick(self, flags: Any, seat: Seat) -> Any:
        allowed = np.flatnonzero(flags)
        if not len(allowed):
            raise MisfitError(f"the action_mask of {seat.agent!r} is all zero")
        return allowed[self._rng.integers(len(allowed))]


class NetworkPlayer:
    """One call of the policy serves `share` seats of each of `tables` games.

    Every call has that many rows, and a game's seats always take the same ones, because an
    exploration may treat each row differently and a backend may compile for one shape.
    """

    def __init__(
        self,
        policy: Policy,
        tables: int,
        share: int,
        explore: bool | None,
        recorder: Recorder | None = None,
    ) -> None:
        self.policy, self.recorder, self._explore = policy, recorder, explore
        self._share, self._width = share, tables * share
        self._initial = policy.get_initial_state()
        self._seats: Sequence[Seat] = ()
        self._batch: list[Array] = []

    def see(self, seats: Sequence[Seat]) -> None:
        """The seats come in the order of their games."""
        # An agent that leaves before it has moved leaves nothing to learn from.
        self._seats = seats = [
            x for x in seats if (self.recorder and x.row >= 0) or not (x.terminated or x.truncated)
        ]
        if not seats:
            return
        self._ended = np.array([x.terminated or x.truncated for x in seats], np.bool_)
        self._inputs = self._encoded(seats)
        if self.policy.spaces.previous_size:
            self._inputs["previous"] = self._previous(seats)
        self._state = []
        if self._initial:
            memories = [self._initial if x.memory is None else x.memory for x in seats]
            self._state = [np.stack(parts) for parts in zip(*memories, strict=True)]
        if self.recorder:
            self.recorder.add(seats, self._inputs, self._state)

    def _encoded(self, seats: Sequence[Seat]) -> Columns:
        encode = self.policy.spaces.observations.encode
        try:
            return encode([seat.observation for seat in seats], self._ended)
        except MisfitError:
            for index, seat in enumerate(seats):
                try:
                    encode([seat.observation], self._ended[index : index + 1])
                except MisfitError as error:
                    raise MisfitError(f"for {seat.agent!r}, {error}") from None
            raise

    def _previous(self, seats: Sequence[Seat]) -> Array:
        codecs = self.policy.spaces
        rows = codecs.previous(len(seats), None, None)
        if moved := [i for i, seat in enumerate(seats) if seat.choice is not None]:
            actions = np.stack([seats[i].choice for i in moved])
            rows[moved] = codecs.previous(
                len(moved), actions, np.array([seats[i].reward for i in moved])
            )
        return rows

    def act(self) -> None:
        seats, self._seats = self._seats, ()
        calls: list[tuple[list[int], list[int]]] = []
        table = count = -1
        for index, seat in enumerate(seats):
            if not (seat.terminated or seat.truncated):
                table, count = seat.table, count + 1 if seat.table == table else 0
                call, place = divmod(count, self._share)
                if call == len(calls):
                    calls.append(([], []))
                calls[call][0].append(index)
                calls[call][1].append(table * self._share + place)
        for indices, places in calls:
            self._answer([seats[i] for i in indices], np.array(indices), np.array(places))

    def _answer(self, seats: Sequence[Seat], indices: Array, places: Array) -> None:
        given = [x.take(indices, 0) for x in (*self._inputs.values(), *self._state)]
        is_full = len(seats) == self._width
        if not is_full:
            self._batch = self._batch or [x[:1].repeat(self._width, 0) for x in given]
            for column, values in zip(self._batch, given, strict=True):
                column[places] = values
            given = self._batch
        columns = dict(zip(self._inputs, given, strict=False))
        actions, logp, state, _ = self.policy.act(
            columns, given[len(columns) :], self._explore, False
        )
        if not is_full:
            actions, logp, state = actions[places], logp[places], [x[places] for x in state]
        if self.recorder:
            self.recorder.choose(seats, actions, logp)
        for seat, action in zip(seats, self.policy.spaces.actions.each(actions), strict=True):
            seat.action = action
        if state:
            for seat, choice, *memory in zip(seats, actions, *state, strict=True):
                seat.choice, seat.memory = choice, memory


Player = NetworkPlayer | RandomPlayer | FunctionPlayer

"""PettingZoo's two interfaces as one: a step takes the movers' actions, and shows some seats."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from pettingzoo import ParallelEnv
from pettingzoo.utils import wrappers

from rlcore.api import MisfitError
from rlcore_pettingzoo.masks import has_only_info_mask

_CHECKING = (
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.OrderEnforcingWrapper,
    wrappers.TerminateIllegalWrapper,
)
_LAST = "_cumulative_rewards", "terminations", "truncations", "infos"


class Role(NamedTuple):
    """Who plays an agent in one episode."""

    label: str
    """What its return is reported under."""
    player: Any
    fit: Callable[[Any, Any], Any] | None = None
    """Makes the policy's observation from the game's observation and info."""
    action_space: Any = None


class Seat:
    """One agent from joining to leaving, with what it was shown last."""

    __slots__ = (
        *("action", "agent", "central", "choice", "info", "memory", "observation", "reward"),
        *("role", "row", "table", "terminated", "truncated"),
    )

    def __init__(self, agent: Any, role: Role, table: int) -> None:
        self.agent, self.role, self.table = agent, role, table
        self.observation: Any = None
        self.central: Any = None
        self.info: Any = None
        self.reward, self.terminated, self.truncated = 0.0, False, False
        """`reward` is all its pay since its latest move, which goes on after it has left."""
        self.action: Any = None
        """Its latest, as the game takes it; `choice` is the same as fragments hold it."""
        self.choice: Any = None
        self.memory: Any = None
        self.row = -1
        """Where its latest observation lies in its policy's recorder."""


class Game(ABC):
    """`table` is its place among a worker's games. It is over when there are no `movers`."""

    def __init__(self, env: Any, table: int) -> None:
        self.env, self.table = env, table
        self.movers: list[Seat] = []
        self.longest_delay = 0
        """The most steps, in any episode, from an agent's leaving to a payment to it."""

    def start(self, seed: int | None, role_of: Callable[[Any], Role]) -> list[Seat]:
        """Begin an episode. `role_of` is asked once for each agent, after the reset."""
        self._role_of, self.length = role_of, 0
        self.roles: dict[Any, Role] = {}
        self.returns: dict[Any, float] = {}
        self.seats: dict[Any, Seat] = {}
        """Of the agents that are in the game now."""
        self.infos: dict[Any, Any] = {}
        """Each agent's as it left."""
        self.left_at: dict[Any, int] = {}
        """The step at which each agent left that is not in the game now."""
        self._departed: dict[Any, Seat] = {}
        shown = self._reset(seed)
        if not self.movers:
            raise MisfitError("after reset() there is no agent in env.agents that can move")
        return shown

    @abstractmethod
    def _reset(self, seed: int | None) -> list[Seat]: ...

    @abstractmethod
    def step(self) -> list[Seat]:
        """Make the movers' moves. Return the seats that are to move next, or have just left."""

    @abstractmethod
    def observe(self, agent: Any) -> Any:
        """What any agent sees now, or None if it is not there."""

    def awaiting_pay(self, steps: int) -> Iterable[Seat]:
        """The seats that left this episode fewer than `steps` ago. Earlier ones get no more."""
        since = self.length - steps
        self._departed = {a: x for a, x in self._departed.items() if self.left_at[a] > since}
        return self._departed.values()

    def _pay(self, agent: Any, reward: Any) -> float:
        try:
            amount = float(reward.item() if hasattr(reward, "item") else reward)
        except (TypeError, ValueError):
            amount = float("nan")
        if not -3e38 < amount < 3e38:
            raise MisfitError(f"the reward of {agent!r} is {reward!r:.80}, not a finite number")
        if agent not in self.roles:
            self.roles[agent], self.returns[agent] = self._role_of(agent), 0.0
        self.returns[agent] += amount
        if amount and agent in self.left_at:
            self.longest_delay = max(self.longest_delay, self.length - self.left_at[agent])
            if seat := self._departed.get(agent):
                seat.reward += amount
        return amount

    def _show(
        self, agent: Any, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Seat:
        amount = self._pay(agent, reward)
        if (seat := self.seats.get(agent)) is None:
            seat = self.seats[agent] = Seat(agent, self.roles[agent], self.table)
            if self.left_at and not (terminated or truncated):
                self.left_at.pop(agent, None)
                self._departed.pop(agent, None)
        seat.reward, seat.terminated, seat.truncated = amount, terminated, truncated
        if fit := seat.role.fit:
            obs = None if obs is None else fit(obs, info)
        elif info and has_only_info_mask(obs, info):
            raise MisfitError(
                f"the info of {agent!r} has an action_mask, but none had one after reset(). Give "
                "it from the start"
            )
        if terminated or truncated:
            # The game may reuse the arrays. Nothing is learned from what a terminated agent sees.
            obs = deepcopy(seat.observation if obs is None and terminated else obs)
            self.infos[agent] = info
            del self.seats[agent]
            if agent not in self.left_at:  # A game may show it again, only to pay it.
                self.left_at[agent], self._departed[agent] = self.length, seat
        seat.observation, seat.info = obs, info
        return seat


class Simultaneous(Game):
    def _reset(self, seed: int | None) -> list[Seat]:
        result = self.env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise MisfitError(f"reset() must return (observations, infos), not {result!r:.80}")
        self._observations, infos = result
        self.movers = [self._joined(agent, 0.0, infos, "reset") for agent in self.env.agents]
        return self.movers

    def _joined(self, agent: Any, reward: Any, infos: Any, method: str) -> Seat:
        if agent not in self._observations:
            raise MisfitError(
                f"{agent!r} is missing from the observations that {method}() returned"
            )
        return self._show(agent, self._observations[agent], reward, False, False, infos.get(agent))

    def step(self) -> list[Seat]:
        result = self.env.step({seat.agent: seat.action for seat in self.movers})
        self.length += 1
        try:
            self._observations, rewards, terminated, truncated, infos = result
            shown = [
                self._show(
                    a, self._observations[a], rewards[a], terminated[a], truncated[a], infos.get(a)
                )
                for a in list(self.seats)
            ]
        except (KeyError, TypeError, ValueError, AttributeError, IndexError):
            self._explain(result)
            raise
        present, moved = self.env.agents, len(shown)
        if len(present) != len(self.seats) or any(agent not in self.seats for agent in present):
            for agent in (agent for agent in self.seats if agent not in present):
                raise MisfitError(f"{agent!r} left env.agents, but is not terminated or truncated")
            shown += [
                self._joined(agent, rewards.get(agent, 0.0), infos, "step")
                for agent in present
                if agent not in self.seats and not (terminated.get(agent) or truncated.get(agent))
            ]
            # Some games read the actions in the order of their dict.
            self.seats = {agent: self.seats[agent] for agent in present if agent in self.seats}
        if len(rewards) > moved:  # Some are paid who do not move.
            for agent in sorted(rewards.keys() - {seat.agent for seat in shown}, key=str):
                if rewards[agent]:
                    self._pay(agent, rewards[agent])
        self.movers = list(self.seats.values())
        if not self.movers:
            self._check_over(shown)
        return shown

    def _check_over(self, shown: list[Seat]) -> None:
        """A time limit for all is an end either way. Else a game might be about to go on."""
        if len(present := self.env.agents) and not all(seat.truncated for seat in shown):
            raise MisfitError(
                f"every agent has ended, but {next(iter(present))!r} is still in env.agents, so "
                "the episode is not over and nobody can move. Remove an agent from env.agents in "
                "the step that ends it. If it plays on, as after a lost life, do not terminate it"
            )

    def _explain(self, result: Any) -> None:
        names = "observations", "rewards", "terminations", "truncations", "infos"
        is_five = isinstance(result, tuple | list) and len(result) == len(names)
        if not is_five or not all(isinstance(part, Mapping) for part in result):
            raise MisfitError(f"step() must return five dicts by agent: {', '.join(names)}")
        for seat in self.movers:
            for name in (
                name for name, x in zip(names[:4], result, strict=False) if seat.agent not in x
            ):
                raise MisfitError(f"{seat.agent!r} is missing from the {name} that step() returned")

    def observe(self, agent: Any) -> Any:
        return self._observations.get(agent)


class TurnBased(Game):
    on_last: Callable[[Seat], None] | None = None
    """Called for an agent that has ended, while the game still holds it."""

    def __init__(self, env: Any, table: int) -> None:
        super().__init__(env, table)
        self._outer: list[dict[str, Any]] = []
        while type(env) in _CHECKING:
            self._outer.append(vars(env))
            env = env.env
        self._inner = env

    def _read(self, name: str) -> Any:
        """`getattr(env, name)`, less the failed look-up by which each usual wrapper passes it on.

        Those take about a third of a step of PettingZoo's board games.
        """
        for held in self._outer:
            if name in held:
                return held[name]
        return getattr(self._inner, name)

    def _last(self, agent: Any) -> Any:
        if not self._outer:
            return self.env.last()
        return self.env.observe(agent), *[self._read(name)[agent] for name in _LAST]

    def _reset(self, seed: int | None) -> list[Seat]:
        self.env.reset(seed=seed)
        return self._next()

    def step(self) -> list[Seat]:
        self.env.step(self.movers[0].action)
        self.length += 1
        if self.left_at:
            self._pay_departed()
        return self._next()

    def _pay_departed(self) -> None:
        """They are never selected again, so their pay is taken from the game's own dicts."""
        gathered, latest, present = map(self._read, ("_cumulative_rewards", "rewards", "agents"))
        for agent in [a for a in {**gathered, **latest} if a in self.left_at and a not in present]:
            self._pay(agent, gathered[agent] if agent in gathered else latest[agent])
            self._settle(agent)

    def _settle(self, agent: Any) -> None:
        """Clear what an agent that has left was paid, as a move would, so that it counts once."""
        for owed in map(self._read, ("_cumulative_rewards", "rewards")):
            if agent in owed:
                owed[agent] = 0

    def _next(self) -> list[Seat]:
        env, shown = self.env, list[Seat]()
        while self._read("agents"):
            agent = self._read("agent_selection")
            if shown and any(seat.agent == agent for seat in shown):
                raise MisfitError(f"{agent!r} has ended, and is selected again after step(None)")
            try:
                last = self._last(agent)
            except KeyError:
                self._explain(agent)
                raise
            shown.append(seat := self._show(agent, *last))
            if not (seat.terminated or seat.truncated):
                self.movers = [seat]
                return shown
            if self.on_last:
                self.on_last(seat)
            env.step(None)
            self._settle(agent)
        for agent in self.seats:
            raise MisfitError(
                f"{agent!r} left env.agents unseen. An agent that has ended must stay there until "
                "it has been selected, and stepped with None"
            )
        self.movers = []
        return shown

    def _explain(self, agent: Any) -> None:
        for name in _LAST:
            if agent not in getattr(self.env, name):
                raise MisfitError(f"{agent!r} is selected, but is missing from env.{name}")

    def observe(self, agent: Any) -> Any:
        return self.env.observe(agent) if agent in self.env.agents else None


def game_of(env: Any, table: int = 0) -> Game:
    return (Simultaneous if isinstance(env, ParallelEnv) else TurnBased)(env, table)

"""Which policy plays which agent."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from rlcore import ConfigError
from rlcore.api import signature_of, suggest
from rlcore_pettingzoo.agent_spaces import AgentSpaces, Form, name_of, stem_of

_TRIES = 100
"""Calls for each agent that show which policies a mapping function can give."""


def _by_stem(agent_spaces: AgentSpaces) -> dict[str, str]:
    """Where one stem has several forms, each of them goes by its first agent's name."""
    if agent_spaces.is_open:
        return {}
    kinds = {agent: (stem_of(agent), form) for agent, form in agent_spaces.forms.items()}
    firsts = {a: next(b for b in kinds if kinds[b] == kind) for a, kind in kinds.items()}
    counts = Counter(map(stem_of, dict.fromkeys(firsts.values())))
    return {name_of(a): name_of(b) for a, b in firsts.items() if counts[stem_of(a)] > 1}


class Lineup:
    """`teams` is the `multiagent` settings."""

    def __init__(self, teams: Any, agent_spaces: AgentSpaces) -> None:
        self._teams, self._agent_spaces, given = teams, agent_spaces, teams.policy_mapping_fn
        self.is_drawn = callable(given)
        self._parameters: list[Parameter] = []
        with suppress(ValueError, TypeError):  # It may be no function, or a built-in one.
            self._parameters += signature_of(given).parameters.values()
        self._table = _by_stem(agent_spaces) if given is None else {}
        if isinstance(given, Mapping):
            self._table = {name_of(agent): str(key) for agent, key in given.items()}
            known = [x for agent in agent_spaces.forms for x in (name_of(agent), stem_of(agent))]
            for name in () if agent_spaces.is_open else (x for x in self._table if x not in known):
                raise ConfigError(
                    f"multiagent.policy_mapping_fn has {name!r}, which is no agent."
                    f"{suggest(name, known)} The game has {', '.join(known[::2])}."
                )
        self.agents: dict[str, list[Any]] = {key: [] for key in teams.policies}
        """By policy id, the known agents that it may play."""
        self._is_closed = given is not None and bool(teams.policies)
        """Whether an id that is not among `agents` is a mistake."""
        for agent in agent_spaces.forms:
            tries = range(_TRIES if self.is_drawn else 1)
            for key in sorted({self.policy_of(agent, episode) for episode in tries}):
                self.agents.setdefault(key, []).append(agent)
        self._is_closed |= not agent_spaces.is_open
        self.forms = {key: self._form(key) for key in self.agents if not self.script(key)}
        """Of the policies that have weights."""
        if not self.is_drawn and not agent_spaces.is_open:
            for key in (key for key, agents in self.agents.items() if not agents):
                raise ConfigError(
                    f"No agent uses the policy {key!r}. Remove it from multiagent.policies, or "
                    f"give it an agent in policy_mapping_fn. The mapping is: {self}."
                )
        if not self.forms:
            raise ConfigError("Every policy is random or a function, so there is nothing to train.")

    def __str__(self) -> str:
        def listed(agents: list[Any]) -> str:
            return ", ".join(map(name_of, agents[:6])) + ", ..." * (
                len(agents) > 6 or self._agent_spaces.is_open
            )

        return "; ".join(f"{listed(x)} -> {key}" for key, x in self.agents.items() if x)

    def script(self, policy_id: str) -> Any:
        """ "random", a function, or None for a policy with weights."""
        entry = self._teams.policies.get(policy_id)
        return None if isinstance(entry, dict) else entry

    def policy_of(self, agent: Any, episode: int) -> str:
        given = self._teams.policy_mapping_fn
        if self.is_drawn:
            key = self._call(given, agent, episode)
        else:
            default = "agent" if self._agent_spaces.is_padded else stem_of(agent)
            by_stem = self._table.get(stem_of(agent)) if given else default
            key = self._table.get(name_of(agent), by_stem)
        if key is None:
            raise ConfigError(f"multiagent.policy_mapping_fn gives {agent!r} no policy.")
        if str(key) not in self.agents and self._is_closed:
            raise ConfigError(
                f"{agent!r} is mapped to {key!r}, but the policies are {', '.join(self.agents)}."
                f"{suggest(str(key), self.agents)} List all of them in multiagent.policies."
            )
        return str(key)

    def _call(self, function: Any, agent: Any, episode: int) -> Any:
        """RLlib's functions also take the episode, to read its number, and a worker."""
        about = SimpleNamespace(episode_id=episode, id_=str(episode))
        offered, positional, named = {"episode": about, "worker": None}, [], {}
        for parameter, value in zip(self._parameters[1:], offered.values(), strict=False):
            if parameter.name in offered and parameter.kind is not Parameter.POSITIONAL_ONLY:
                named[parameter.name] = offered[parameter.name]
            elif parameter.default is Parameter.empty and parameter.kind < Parameter.VAR_POSITIONAL:
                positional.append(value)
        try:
            return function(agent, *positional, **named)
        except KeyError:
            return None

    def _form(self, policy_id: str) -> Form:
        agents, entry = self.agents[policy_id], self._teams.policies.get(policy_id, {})
        first = agents[0] if agents else next(iter(self._agent_spaces.forms))
        form = self._agent_spaces.forms[first]
        declared = Form(*(entry.get(name, x) for name, x in form._asdict().items()))
        for agent in agents:
            self.check(agent, self._agent_spaces.forms[agent], policy_id, declared)
        return declared

    @staticmethod
    def check(agent: Any, form: Form, policy_id: str, expected: Form) -> None:
        for name, mine, theirs in zip(("observation", "action"), form, expected, strict=True):
            if mine != theirs:
                raise ConfigError(
                    f"{agent!r} has the {name} space {mine}, but its policy {policy_id!r} has "
                    f"{theirs}. Map it to another in multiagent.policy_mapping_fn."
                )

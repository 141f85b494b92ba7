"""Which columns hold the observation, the action, the reward and the episode."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rlcore import ConfigError
from rlcore_bc.datasets.limits import check_depth

USUAL_NAMES = {
    "observation": ("obs", "observation", "observations"),
    "action": ("action", "actions", "act", "acts"),
    "episode": (
        *("episode", "episodes", "episode_id", "episode_ids", "episode_index"),
        *("eps_id", "ep_id"),
    ),
    "reward": ("reward", "rewards", "rew", "rews"),
    "terminated": (
        *("terminated", "terminateds", "termination", "terminations", "terminal", "terminals"),
        "is_terminal",
    ),
    "truncated": ("truncated", "truncateds", "truncation", "truncations", "timeout", "timeouts"),
    "done": ("done", "dones", "is_last"),
    "episode_start": ("episode_start", "episode_starts", "is_first"),
    "action_logp": ("action_logp", "action_log_prob", "action_log_probs"),
    "action_prob": ("action_prob", "propensity"),
    "next_observation": ("next_obs", "next_observation", "next_observations"),
}
# Beside an observation column, "state" is a simulator's or an LSTM's state.
_SECOND_CHOICE = {"observation": ("state", "states")}
_ENDS = ("terminated", "truncated", "done")
_CHANCES = ("action_logp", "action_prob")
_ROLE_OF = {name: role for role, names in USUAL_NAMES.items() for name in names}
_NUMBERED = re.compile(r"(.*?)[_.\[]?(\d{1,9})\]?")

Leaves = dict[str, tuple[str, ...]]
"""For each leaf of a nest, by its path ("" for a plain array), the columns joined into it."""


class UnplacedError(ConfigError):
    """The observation, the action or a column that `input_columns` names is not there."""


@dataclass(frozen=True)
class Layout:
    observation: Leaves
    action: Leaves
    episode: tuple[str, ...]
    reward: tuple[str, ...]
    done: tuple[str, ...]
    """All flags that end an episode. Some say how: they are also `terminated` or `truncated`."""
    terminated: tuple[str, ...]
    truncated: tuple[str, ...]
    episode_start: tuple[str, ...]
    names: tuple[str, ...]
    action_logp: tuple[str, ...] = ()
    action_prob: tuple[str, ...] = ()
    next_observation: tuple[str, ...] | None = None
    """As `input_columns` gives it. Otherwise it is found by the observation's own names."""

    @property
    def observed(self) -> list[str]:
        return [name for names in self.observation.values() for name in names]

    @property
    def episode_marks(self) -> tuple[str, ...]:
        return self.episode + self.done + self.episode_start

    @property
    def used(self) -> list[str]:
        nests = [*self.observation.values(), *self.action.values()]
        joined = [name for names in nests for name in names]
        chances = self.action_logp + self.action_prob
        return list(dict.fromkeys([*joined, *self.reward, *self.episode_marks, *chances]))

    @cached_property
    def following(self) -> dict[str, str]:
        """For each column of the observation, the one that holds the next step's, if any does."""
        if self.next_observation is not None:
            return dict(zip(self.observed, self.next_observation, strict=False))
        return next_columns(self.observed, self.unused)

    @property
    def unused(self) -> list[str]:
        used = set(self.used)
        return [name for name in self.names if name and name not in used]


def fold(name: str) -> str:
    """The spelling under which names are compared: `Episode ID` is `episode_id`."""
    name = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"[\s-]+", "_", name)


def next_columns(observed: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Pair `obs` with `next_obs` or `new_obs`, and so on."""
    known = {fold(name): name for name in names}
    pairs = ((name, f"{word}_{fold(name)}") for name in observed for word in ("new", "next"))
    return {name: known[key] for name, key in pairs if key in known}


def listing(names: Sequence[str], most: int = 30) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def by_role(input_columns: Mapping[str, Any]) -> dict[str, Any]:
    """`input_columns` as role -> names. It may also be written as name -> role."""
    roles: dict[str, Any] = {}
    if all(fold(key) in _ROLE_OF for key in input_columns):
        for key, names in input_columns.items():
            if _ROLE_OF[fold(key)] in roles:
                raise ConfigError(f"input_columns gives the {_ROLE_OF[fold(key)]} twice.")
            roles[_ROLE_OF[fold(key)]] = names
        return roles
    for name, role in input_columns.items():
        if not isinstance(role, str) or fold(role) not in _ROLE_OF:
            if fold(name) in _ROLE_OF:
                continue
            raise ConfigError(
                f"input_columns: neither side of {name!r}: {role!r} is one of "
                f"{', '.join(USUAL_NAMES)}. Write it as in "
                "{observation: [x, speed], action: push, episode: run}."
            )
        roles.setdefault(_ROLE_OF[fold(role)], []).append(name)
    if sum(map(len, roles.values())) < len(input_columns):
        raise ConfigError(
            "input_columns mixes `role: names` with `name: role`. Write it in one direction."
        )
    return roles


class Placer:
    """Finds the layout of a file's columns, from `input_columns` and the usual names."""

    def __init__(
        self,
        input_columns: Mapping[str, Any],
        observation_shape: Sequence[int] | None = None,
        *,
        with_probabilities: bool = False,
    ) -> None:
        self.with_probabilities = with_probabilities
        """Whether they are looked for. What has no use for them refuses no file over them."""
        self.observation_shape = observation_shape
        """The environment's, where there is one and it is no nest."""
        self._given = by_role(input_columns)
        self._last: Layout | None = None

    def place(self, names: Sequence[str], where: str, *, table: bool = False) -> Layout:
        """In a `table` a cell is one number, so `obs/arm_0, obs/arm_1` are one leaf."""
        if table or self._last is None or self._last.names != tuple(names):
            layout = self._place(_Header(names, where, table))
            self._last = None if table else layout
            return layout
        return self._last

    def _place(self, header: "_Header") -> Layout:
        found = {role: header.take_given(spec, role) for role, spec in self._given.items()}
        for role in USUAL_NAMES:
            if role not in found:
                is_covered = role in _ENDS and "done" in self._given
                if role in _CHANCES:
                    is_covered = not self.with_probabilities or any(map(found.get, _CHANCES))
                is_covered |= role == "next_observation"
                found[role] = {} if is_covered else header.take_usual(role)
        missing = [role for role in ("observation", "action") if not found[role]]
        if missing:
            usual = "; ".join(f"{role}: {', '.join(USUAL_NAMES[role])}" for role in missing)
            raise UnplacedError(
                f"{header.where}: no column for the {' or the '.join(missing)} ({usual}). "
                f"Columns that could not be placed: {listing(header.free()) or 'none'}. "
                f"Those that could: {listing(sorted(header.taken), 10) or 'none'}. "
                "Name yours in input_columns, as in "
                "{observation: [x, speed], action: push, episode: run}."
            )
        flat = {role: sum(leaves.values(), ()) for role, leaves in found.items()}
        for role in ("terminated", "truncated"):
            flat[role] += tuple(name for name in flat["done"] if _ROLE_OF.get(fold(name)) == role)
        later = flat["next_observation"] if "next_observation" in self._given else None
        if later and len(later) != len(flat["observation"]):
            raise ConfigError(
                f"{header.where}: the next_observation has the columns {listing(later)}, and the "
                f"observation {listing(flat['observation'])}. Give one for each, in their order."
            )
        for role in (x for x in _CHANCES if len(flat[x]) > 1):
            raise ConfigError(
                f"{header.where}: the {role} is one number a step, not {listing(flat[role])}. To "
                f"leave it out, set input_columns to {{{role}: null}}."
            )
        return Layout(
            observation=found["observation"],
            action=found["action"],
            episode=flat["episode"],
            reward=flat["reward"],
            done=tuple(dict.fromkeys(name for role in _ENDS for name in flat[role])),
            terminated=flat["terminated"],
            truncated=flat["truncated"],
            episode_start=flat["episode_start"],
            names=header.names,
            action_logp=flat["action_logp"],
            action_prob=flat["action_prob"],
            next_observation=later,
        )


class _Header:
    """A file's column names, handed out role by role."""

    def __init__(self, names: Sequence[str], where: str, table: bool) -> None:
        self.names = tuple(names)
        self.where = where
        self._table = table
        self.taken: set[str] = set()
        self._folded: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._folded[fold(name)].append(name)

    def free(self) -> list[str]:
        return [name for name in self.names if name and name not in self.taken]

    def take_given(self, spec: Any, role: str) -> Leaves:
        if spec is None:
            return {}
        if isinstance(spec, Mapping):
            return {
                f"{key}/{path}" if path else str(key): names
                for key, part in spec.items()
                for path, names in self.take_given(part, role).items()
            }
        if isinstance(spec, list | tuple):
            parts = [self.take_given(part, role) for part in spec]
            if len(parts) == 1:
                return parts[0]
            joined = tuple(name for part in parts for names in part.values() for name in names)
            return {"": joined} if joined else {}
        leaves = self._find(str(spec))
        if not leaves:
            raise UnplacedError(
                f"{self.where}: input_columns names {spec!r} for the {role}, but there is no "
                f"such column. The columns are {listing(self.names)}."
            )
        return self._take(leaves)

    def take_usual(self, role: str) -> Leaves:
        matches = self._matches(USUAL_NAMES[role]) or self._matches(_SECOND_CHOICE.get(role, ()))
        columns = tuple(name for match in matches for names in match.values() for name in names)
        if role in _ENDS and matches:
            return self._take({"": columns})
        if len(matches) > 1:
            raise ConfigError(
                f"{self.where}: more than one column could be the {role}: {listing(columns)}. "
                "Choose in input_columns."
            )
        return self._take(matches[0]) if matches else {}

    def _matches(self, usual: Sequence[str]) -> list[Leaves]:
        return [
            leaves
            for leaves in map(self._find, usual)
            if leaves and all(self.taken.isdisjoint(names) for names in leaves.values())
        ]

    def _take(self, leaves: Leaves) -> Leaves:
        for names in leaves.values():
            self.taken.update(names)
        return leaves

    def _find(self, name: str) -> Leaves:
        """The column of that name, else `name/key` columns, else `name_0, name_1, ...`."""
        key = fold(name)
        if key in self._folded:
            return {"": (self._only(key, name),)}
        nested: dict[str, str] = {}
        numbered: list[tuple[int, str]] = []
        for folded, (column, *_) in self._folded.items():
            if folded.startswith(key + "/"):
                check_depth(column.count("/"), f"{self.where}, column {column[:60]!r}")
                for spelling in self._folded[folded]:
                    path = spelling.split("/", key.count("/") + 1)[-1]
                    nested[path] = self._only(folded, spelling)
            elif folded.startswith(key):
                match = _NUMBERED.fullmatch(folded[len(key) :])
                if match and not match[1]:
                    numbered.append((int(match[2]), self._only(folded, "")))
        if nested:
            return self._nest(nested)
        return {"": self._in_order(numbered)} if numbered else {}

    def _only(self, key: str, spelling: str) -> str:
        columns = self._folded[key]
        if len(columns) == 1:
            return columns[0]
        if columns.count(spelling) == 1:
            return spelling
        raise ConfigError(f"{self.where}: a column is there twice: {listing(columns)}.")

    def _nest(self, columns: dict[str, str]) -> Leaves:
        leaves: Leaves = {}
        vectors: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for path, column in columns.items():
            match = _NUMBERED.fullmatch(path)
            if self._table and match and match[1] and not match[1].endswith("/"):
                vectors[match[1]].append((int(match[2]), column))
            else:
                leaves[path] = (column,)
        return leaves | {path: self._in_order(parts) for path, parts in vectors.items()}

    def _in_order(self, numbered: list[tuple[int, str]]) -> tuple[str, ...]:
        numbers, columns = zip(*sorted(numbered), strict=True)
        first = min(numbers[0], 1)
        if numbers != tuple(range(first, first + len(numbers))):
            raise ConfigError(
                f"{self.where}: the columns {listing(columns)} skip or repeat a number. "
                "If none is missing, list them in input_columns."
            )
        return columns

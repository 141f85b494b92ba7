"""A dataset: checked from end to end once, then read by each worker for its own episodes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.chunks import Chunk, damage_reported
from rlcore_bc.datasets.columns import Layout, Leaves, Placer, listing, next_columns
from rlcore_bc.datasets.conformance import Conformance, Fields, bounds
from rlcore_bc.datasets.endings import Ending, settled
from rlcore_bc.datasets.episodes import EpisodeIndex, goes_on, place
from rlcore_bc.datasets.fields import read_field, read_scalars
from rlcore_bc.datasets.inference import Inference
from rlcore_bc.datasets.inputs import Part, find_parts
from rlcore_bc.datasets.links import Links, read_links
from rlcore_bc.datasets.nests import leaves, nest
from rlcore_bc.datasets.progress import Progress

_MOST_NOTES = 10

Locate = Callable[[int], str]


@dataclass(frozen=True)
class Last:
    """The observations that came after some episodes' last steps."""

    positions: Array
    """Of those steps."""
    observations: Any


@dataclass(frozen=True)
class Steps:
    """Rows of a dataset. Observations and actions [rows, ...] are nested like their spaces."""

    observations: Any
    actions: Any
    rewards: Array
    """Zero where the file has none."""
    action_logp: Array
    """The log-probability with which each action was taken. NaN where it is not read."""
    last: Last | None = None


@dataclass(frozen=True)
class Dataset:
    """Where every episode is. It holds no file's values, so it is cheap to send to a worker."""

    parts: list[Part]
    placer: Placer
    conformance: Conformance
    lengths: Array
    """The steps in each episode. Episodes are numbered as they first appear."""
    endings: Array
    """An `Ending` for each: terminated, truncated or likely truncated."""
    runs: Array
    mean_reward: float
    """Of a step."""
    without_rewards: str | None
    """The first file that has no reward column."""
    without_endings: str | None
    """The first file that has no flag for an episode's end."""
    jumps: int
    """How many episodes were cut where a row's next observation is not the next row's."""
    resumed: Array
    """The episodes that are known to begin after such a cut, and not at a real start."""
    summary: list[str]
    """What the user should be told."""

    @property
    def observation_space(self) -> Space[Any]:
        return self.conformance.observation_space

    @property
    def action_space(self) -> Space[Any]:
        return self.conformance.action_space

    def read(
        self, episodes: Array, title: str = "Reading", *, with_last: bool = False
    ) -> Iterator[tuple[Array, Steps]]:
        """The steps of these episodes, each with its position were they laid end to end.

        Files and chunks that hold none of them are not parsed. `with_last` adds the last
        observations of those that were not terminated, where the file has them.
        """
        starts = np.full(len(self.lengths), -1)
        starts[episodes] = np.cumsum(self.lengths[episodes]) - self.lengths[episodes]
        runs = self.runs[starts[self.runs["episode"]] >= 0]
        progress, total, done = Progress(title), int(runs["rows"].sum()), 0
        for in_part in _groups(runs, "part"):
            for chunk, own in self._chunks(in_part):
                rows = _ranges(own["row"], own["rows"])
                steps = self._steps(chunk, rows)
                if with_last:
                    steps = replace(steps, last=self._last(chunk, own, starts))
                yield _ranges(starts[own["episode"]] + own["step"], own["rows"]), steps
                done += len(rows)
                progress.update(done / total, done)

    def _chunks(self, runs: Array) -> Iterator[tuple[Chunk, Array]]:
        part = self.parts[runs["part"][0]]
        chunks = enumerate(part.read(self.placer))
        for own in _groups(runs, "chunk"):
            chunk = next((read() for number, read in chunks if number == own["chunk"][0]), None)
            if chunk is None or len(chunk) != own["chunk_rows"][0]:
                raise ConfigError(f"{part.label}: has changed since the run began.")
            yield chunk, own

    def _last(self, chunk: Chunk, runs: Array, starts: Array) -> Last | None:
        """No file is refused for them, since a step needs none."""
        episodes, stops = runs["episode"], runs["step"] + runs["rows"]
        wanted = (stops == self.lengths[episodes]) & (self.endings[episodes] != Ending.TERMINATED)
        if chunk.following is None or not wanted.any():
            return None
        try:
            with damage_reported(chunk.scope):
                columns = chunk.following((runs["row"] + runs["rows"] - 1)[wanted])
                after = replace(chunk, columns=columns)
                observations = _observations(self.conformance, after, lambda _: chunk.scope, None)
        except ConfigError:
            return None
        positions = (starts[episodes] + stops - 1)[wanted]
        return Last(positions, nest(self.observation_space, observations))

    def _steps(self, chunk: Chunk, rows: Array) -> Steps:
        locate = partial(place, chunk)
        observations, actions = _conform(self.conformance, chunk, locate, None)
        return Steps(
            nest(self.observation_space, {path: v[rows] for path, v in observations.items()}),
            nest(self.action_space, {path: v[rows] for path, v in actions.items()}),
            _rewards(chunk, locate)[rows],
            _action_logp(chunk, locate, self.conformance)[rows],
        )


def open_dataset(
    source: Any,
    *,
    env_spaces: tuple[Space[Any], Space[Any]] | None = None,
    input_columns: Mapping[str, Any] | None = None,
    actions_normalized: bool = False,
    clip_actions: bool = False,
    picks_parts: bool = False,
    uses_endings: bool = False,
    uses_next: bool = False,
    uses_probabilities: bool = False,
    origin: str = "env",
) -> Dataset:
    """Read `source` through once, in bounded memory, and refuse it at its first fault.

    `uses_endings` makes the summary tell of them. `uses_next` checks any next observations, and
    cuts an episode where they are not the next row's. `origin` says whose `env_spaces` are.
    """
    notes = _Notes()
    parts = find_parts(source, notes.add)
    shape = env_spaces[0].shape if env_spaces else None
    placer = Placer(input_columns or {}, shape, with_probabilities=uses_probabilities)
    conform_to = partial(
        Conformance,
        actions_normalized=actions_normalized,
        clip_actions=clip_actions,
        picks_parts=picks_parts,
    )
    stated = (*env_spaces, origin) if env_spaces else _stated_spaces(parts)
    scan = _Scan(conform_to(*stated) if stated else None, notes, uses_endings, uses_next)
    progress, total, done = Progress("Checking the input"), sum(p.size for p in parts), 0
    for index, part in enumerate(parts):
        before = scan.steps
        for number, read in enumerate(part.read(placer)):
            chunk = read()
            scan.add(index, number, chunk)
            progress.update((done + part.size * chunk.progress) / max(1, total), scan.steps)
        if scan.steps == before:
            raise ConfigError(f"{part.label}: is empty: it holds no step.")
        done += part.size
    conformance = scan.conformance or conform_to(
        scan.observations.observation_space(),
        scan.actions.action_space(actions_normalized, scan.observations),
        "the recorded values",
    )
    lengths = scan.index.lengths
    summary = [f"Input: {len(lengths):,} episodes, {scan.steps:,} steps"]
    if scan.without_rewards is None:
        summary[0] += f", mean return {scan.total_reward / len(lengths):.1f}"
    if not env_spaces:
        verb = "Spaces from" if stated else "Spaces inferred from"
        summary.append(
            f"{verb} {conformance.origin}: observations {conformance.observation_space}, "
            f"actions {conformance.action_space}"
        )
    endings, guess = settled(scan.index.endings, lengths)
    summary += scan.remarks() + ([guess] if guess and uses_endings else [])
    return Dataset(
        *(parts, placer, conformance, lengths, endings, scan.index.runs),
        mean_reward=scan.total_reward / scan.steps,
        without_rewards=scan.without_rewards,
        without_endings=scan.without_endings,
        jumps=scan.index.jumps,
        resumed=np.array(scan.index.resumed, np.int64),
        summary=summary,
    )


def _stated_spaces(parts: list[Part]) -> tuple[Space[Any], Space[Any], str] | None:
    stating = [part for part in parts if part.spaces]
    for part in stating:
        if part.spaces != stating[0].spaces:
            raise ConfigError(
                f"{part.label} states the spaces {part.spaces}, and {stating[0].label} states "
                f"{stating[0].spaces}. Give env to check both against."
            )
    spaces = stating[0].spaces if stating else None
    return (*spaces, "the dataset's metadata") if spaces else None


class _Notes:
    def __init__(self) -> None:
        self._kept: list[str] = []
        self._count = 0

    def add(self, note: str) -> None:
        self._count += 1
        if self._count <= _MOST_NOTES:
            self._kept.append(note)

    def lines(self) -> list[str]:
        more = self._count - _MOST_NOTES
        return self._kept + [f"{more:,} more were passed over."] * (more > 0)


class _Scan:
    """What the first pass learns."""

    def __init__(
        self, conformance: Conformance | None, notes: _Notes, uses_endings: bool, uses_next: bool
    ) -> None:
        self.conformance, self._uses_endings, self._uses_next = conformance, uses_endings, uses_next
        self.observations, self.actions = Inference(), Inference()
        self.index = EpisodeIndex()
        self.steps = 0
        self.total_reward = 0.0
        self.without_rewards: str | None = None
        self.without_endings: str | None = None
        self._notes = notes
        self._layout: Layout | None = None
        self._unused: dict[str, None] = {}
        self._strays: list[str] = []
        self._largest_action = 0.0

    def add(self, part: int, number: int, chunk: Chunk) -> None:
        for note in chunk.notes:
            self._notes.add(note)
        if not len(chunk):
            return
        if chunk.layout is not self._layout:
            self._layout = chunk.layout
            stems = dict.fromkeys(name.split("/")[0] for name in chunk.layout.unused)
            if self._uses_endings and chunk.following:
                observed = (x.split("/")[0] for x in chunk.layout.observed)
                later = {*next_columns(observed, stems).values()}
                later |= {x.split("/")[0] for x in chunk.layout.next_observation or ()}
                stems = dict.fromkeys(stem for stem in stems if stem not in later)
            self._unused |= stems
        links = self._links(chunk)
        locate = self.index.add(part, number, chunk, links)
        if self.conformance:
            warn = None if self._strays else self._strays.append
            _, actions = _conform(self.conformance, chunk, locate, warn)
            largest = (float(np.abs(values).max()) for values in actions.values())
            self._largest_action = max(self._largest_action, *largest)
        else:
            self.observations.add(_fields(chunk, chunk.layout.observation, locate))
            self.actions.add(_fields(chunk, chunk.layout.action, locate))
        if links and self.conformance:
            self.conformance.observations(links.fields, None)
        elif links:
            self.observations.add(links.fields)
        if chunk.layout.action_logp or chunk.layout.action_prob:
            _action_logp(chunk, locate, self.conformance)
        if not chunk.layout.done and chunk.ending is None:
            self.without_endings = self.without_endings or chunk.scope
        self.steps += len(chunk)
        self.total_reward += float(_rewards(chunk, locate).sum(dtype=np.float64))
        if not chunk.layout.reward:
            self.without_rewards = self.without_rewards or chunk.scope

    def _links(self, chunk: Chunk) -> Links | None:
        """A format that states an episode's ending holds each of its observations only once."""
        if not (self._uses_next and chunk.following and chunk.ending is None):
            return None
        known, parts = goes_on(chunk), _wanted(self.conformance, chunk)
        return read_links(chunk, parts, known, partial(place, chunk)) if known.any() else None

    def remarks(self) -> list[str]:
        unused = [f"Columns not used: {listing(list(self._unused))}"] if self._unused else []
        if jumps := self.index.jumps:
            unused.append(
                f"{jumps:,} rows have another next observation than the row below. Each is read as "
                "cutting an episode off."
            )
        return unused + self._notes.lines() + self._strays[:1] + self._scaling_hint()

    def _scaling_hint(self) -> list[str]:
        if not self.conformance or self.conformance.actions_normalized or self._largest_action > 1:
            return []
        space = self.conformance.action_space
        reach = [np.abs(bounds(leaf)).max() for leaf in leaves(space).values()]
        if np.dtype(space.dtype or int).kind != "f" or not 1 < max(reach) < np.inf:
            return []
        return [
            f"Every action is within [-1, 1], and the action space is {space}. "
            "If they were stored scaled, set actions_in_input_normalized."
        ]


def _fields(chunk: Chunk, columns: Leaves, locate: Locate) -> Fields:
    return {path: read_field(chunk, names, locate) for path, names in columns.items()}


def _wanted(conformance: Conformance | None, chunk: Chunk) -> Leaves:
    """The observation's parts. Where none is wanted, all are, so that the refusal can name them."""
    parts = chunk.layout.observation
    return {k: x for k, x in parts.items() if not conformance or conformance.reads(k)} or parts


def _observations(
    conformance: Conformance, chunk: Chunk, locate: Locate, warn: Callable[[str], None] | None
) -> dict[str, Array]:
    return conformance.observations(_fields(chunk, _wanted(conformance, chunk), locate), warn)


def _conform(
    conformance: Conformance, chunk: Chunk, locate: Locate, warn: Callable[[str], None] | None
) -> tuple[dict[str, Array], dict[str, Array]]:
    observations = _observations(conformance, chunk, locate, warn)
    actions = _fields(chunk, chunk.layout.action, locate)
    return observations, conformance.actions(actions, observations.get("action_mask"))


def _rewards(chunk: Chunk, locate: Locate) -> Array:
    """The sum of the reward columns."""
    rewards = np.zeros(len(chunk), np.float32)
    for name in chunk.layout.reward:
        rewards += read_scalars(chunk, name, locate).values.astype(np.float32)
    return rewards


def _action_logp(chunk: Chunk, locate: Locate, conformance: Conformance | None) -> Array:
    layout = chunk.layout
    if not (names := layout.action_logp + layout.action_prob):
        return np.full(len(chunk), np.nan, np.float32)
    field = read_scalars(chunk, names[0], locate)
    if not layout.action_logp:
        field.refuse(field.values <= 0, "is no probability of an action that was taken.")
    found: Array = field.values if layout.action_logp else np.log(field.values, dtype=np.float64)
    # A density may be above 1.
    if conformance and not any(type(x) is Box for x in leaves(conformance.action_space).values()):
        hint = " Probabilities go in a column action_prob." if layout.action_logp else ""
        field.refuse(found > 1e-4, f"means a probability above 1.{hint}")
    return found.astype(np.float32)


def _groups(runs: Array, key: str) -> list[Array]:
    return np.split(runs, np.flatnonzero(np.diff(runs[key])) + 1) if len(runs) else []


def _ranges(starts: Array, counts: Array) -> Array:
    """start, start + 1, ... for each start in turn."""
    offsets = np.cumsum(counts) - counts
    return np.asarray(np.repeat(starts - offsets, counts) + np.arange(counts.sum()))

"""Writes what was served as JSON Lines, a batch of steps a line, as it happens."""

import itertools
import json
import logging
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from rlcore import ConfigError
from rlcore.api import Array, Policy
from rlcore.tools import explained
from rlcore_deploy.protocol.episodes import Listener, OpenEpisode, Row

_SUFFIXES = (".jsonl", ".ndjson", ".json")
_NUMBERS_A_LINE, _STEPS_A_LINE = 20_000, 500
_MASK = "obs/action_mask"


def _file_for(path: Path) -> Path:
    """A folder gets a new file at each start. Nothing is ever overwritten."""
    is_file = path.suffix.lower() in _SUFFIXES and not path.is_dir()
    if os.path.lexists(path) and (is_file or not path.is_dir()):
        raise ConfigError(f"{path} exists already. Record to a new .jsonl file, or to a folder.")
    name = f"served-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}.jsonl"
    file = path if is_file else path / name
    with explained(ConfigError, f"Cannot record to {path}"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(exist_ok=False)
        file.unlink()  # It appears with its first line: an empty file is no dataset.
    return file


def _named(prefix: str, nest: Any, leaves: Sequence[Array]) -> dict[str, Any]:
    names = ("/".join(map(str, (prefix, *place))) for place, _ in nest.leaves)
    return {name: x.tolist() for name, x in zip(names, leaves, strict=True)}


class Recording(Listener):
    """An open episode's latest step waits for the next, since a time-out would truncate it."""

    def __init__(self, path: Path, policy: Policy) -> None:
        nest = policy.spaces.observations.nest
        for place in (place for place, leaf in nest.leaves if leaf.shape is None):
            raise ConfigError(f"--record: {nest.label(place)} varies in size, and no dataset can.")
        self.path, self._spaces = _file_for(path), policy.spaces
        self._file: FileIO | None = None
        self.steps = 0
        """Those that are in the file."""
        self.failure: str | None = None
        """Why it has stopped. Steps after a gap would pass for their episodes' next."""
        self._size, self._has_masks = 0, False
        self._waiting: list[tuple[OpenEpisode, Row, Row]] = []
        numbers = sum(leaf.size for leaf in policy.spaces.observations.leaves)
        self._most = min(max(_NUMBERS_A_LINE // numbers, 1), _STEPS_A_LINE)

    def moved(self, episode: OpenEpisode) -> None:
        if len(episode.rows) > 2:
            self._add(episode)

    def ended(self, episode: OpenEpisode, is_abandoned: bool) -> None:
        if len(episode.rows) > 1:
            self._add(episode)

    def _add(self, episode: OpenEpisode) -> None:
        self._waiting.append((episode, episode.rows.pop(0), episode.rows[0]))
        if len(self._waiting) >= self._most:
            self.flush()

    def _line(self, steps: list[tuple[OpenEpisode, Row, Row]]) -> bytes:
        steps.sort(key=lambda step: step[0].number)
        episodes, rows, outcomes = zip(*steps, strict=True)
        observations, actions = self._spaces.observations, self._spaces.actions
        columns: dict[str, Any] = {"type": "SampleBatch"}
        columns["episode_id"] = [x.number for x in episodes]
        self._has_masks |= not observations.has_mask and any(_MASK in x.inputs for x in rows)
        free = np.ones(actions.num_logits)
        for prefix, part in (("", rows), ("next_", outcomes)):
            leaves = [np.concatenate(x) for x in zip(*(row.observed for row in part), strict=True)]
            for i, (place, _) in enumerate(observations.nest.leaves):
                if place == ("action_mask",):  # As it was obeyed, with any that came beside it.
                    leaves[i] = np.array([row.inputs[_MASK] for row in part], leaves[i].dtype)
            columns |= _named(f"{prefix}obs", observations.nest, leaves)
            if self._has_masks:
                masks = np.array([row.inputs.get(_MASK, free) for row in part], np.int8)
                columns[f"{prefix}action_mask"] = masks.tolist()
        # A policy that was followed may scale its actions in another way.
        taken = []
        for policy, group in itertools.groupby(steps, lambda step: step[0].policy):
            taken.append(policy.spaces.actions.decode(np.array([x.action for _, x, _ in group])))
        leaves = [np.concatenate(parts) for parts in zip(*taken, strict=True)]
        columns |= _named("actions", actions.nest, leaves)
        columns["action_logp"] = [x.logp for x in rows]
        columns["rewards"] = [x.reward for x in outcomes]
        columns["terminated"] = [x.terminated for x in outcomes]
        columns["truncated"] = [x.truncated for x in outcomes]
        return json.dumps(columns, separators=(",", ":")).encode() + b"\n"

    def flush(self) -> None:
        """Hand the waiting steps to the system in one write, after which no kill loses them."""
        steps, self._waiting = self._waiting, []
        if not steps or self.failure:
            return
        line = self._line(steps)
        try:
            self._file, written = self._file or FileIO(self.path, "x"), 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as error:
            self.failure = f"Could not write to {self.path}: {error.strerror}."
            logging.getLogger("rlcore").error("%s Serving goes on, unrecorded.", self.failure)
            with suppress(OSError):
                if self._file:
                    self._file.truncate(self._size) if self._size else self.path.unlink()
        else:
            self._size, self.steps = self._size + len(line), self.steps + len(steps)

    def close(self) -> None:
        self.flush()
        if self._file and not self._file.closed:
            with self._file, suppress(OSError):
                os.fsync(self._file.fileno())

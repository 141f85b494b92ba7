"""The source whose fragments and episodes are played by clients, over HTTP.

Requests are answered on the worker's own thread, during its turns. While the learner has that
thread they wait, so no action comes from weights that an on-policy learner has left behind.
"""

import logging
import math
import queue
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from rlcore import ConfigError, Episode
from rlcore.api import (
    DEFAULT_POLICY_ID,
    Array,
    Coordinator,
    Policy,
    Sampled,
    Source,
    SourceContext,
    SyncReplaySettings,
    SyncSamplesSettings,
    used_parts,
)
from rlcore_deploy.external.collector import Collector
from rlcore_deploy.external.env import External
from rlcore_deploy.external.fragments import fragment
from rlcore_deploy.protocol.access import Access
from rlcore_deploy.protocol.desk import Desk
from rlcore_deploy.protocol.episodes import EpisodeTable
from rlcore_deploy.protocol.server import Batch, Server

_TURN_S, _WAIT_S = 0.5, 0.1
"""A turn ends empty after the first, so that the run sees Ctrl-C and its time limit."""
_REMINDER_S = 30.0
_NO_EVALUATION = "the clients play for one run at a time. Use `rlcore evaluate` afterwards."
_REFUSED = {
    "evaluation_interval": _NO_EVALUATION,
    "evaluation_num_workers": _NO_EVALUATION,
    "env_schedule": "only the clients can change their simulator.",
    "terminal_on_life_loss": "have the client end the episode there.",
    "fake_sampler": "it would leave the clients without an answer.",
}
_GAME_KEYS = ("policy_mapping_fn", "central_critic", "self_play", "opponent")
_log = logging.getLogger("rlcore")


def _check(settings: Any) -> None:
    for key, why in _REFUSED.items():
        if getattr(settings, key):
            raise ConfigError(f"The environment external takes no {key}: {why}")
    if settings.num_workers > 1 and isinstance(settings, SyncSamplesSettings | SyncReplaySettings):
        raise ConfigError(
            "This algorithm waits for all its workers, so one's slow clients would hold back the "
            "others'. Set num_workers to 0: one port serves any number of clients."
        )


class _Clients(Coordinator):
    """It reports the episodes that timed out, and notes for export whether masks came."""

    may_evaluate = False

    def __init__(self) -> None:
        self._timed_out, self._has_masks = 0, False

    def count(self, notes: tuple[int, bool] | None) -> None:
        if notes:
            self._timed_out, self._has_masks = (
                self._timed_out + notes[0],
                self._has_masks | notes[1],
            )

    def report(self, result: dict[str, Any]) -> None:
        result["info"]["episodes_timed_out"] = self._timed_out

    def get_state(self) -> tuple[Any, Mapping[str, Array]]:
        return {"masks": self._has_masks, "timed_out": self._timed_out}, {}

    def set_state(self, data: Any, arrays: Mapping[str, Array]) -> None:
        saved = data or {}
        self._timed_out, self._has_masks = int(saved.get("timed_out", 0)), bool(saved.get("masks"))


class ExternalSource(Source):
    reports_episodes = True

    def __init__(self, context: SourceContext, env: External) -> None:
        self._context, self._env, settings = context, env, context.settings
        keys = settings.observation_keys
        self.observation_space, self.left_out = used_parts(env.observation_space, keys, ragged=True)
        self.action_space, self.num_envs = env.action_space, settings.num_envs_per_worker
        self._length: int = settings.fragment_length(self.num_envs)
        self._columns: Sequence[str] = ()
        self._arrived: queue.SimpleQueue[Batch] = queue.SimpleQueue()
        self._desk: Desk | None = None
        self._server: Server | None = None
        self._waited, self._reported_timeouts = 0.0, 0
        self._remind_at = math.inf
        for key in (key for key in _GAME_KEYS if getattr(settings.multiagent, key)):
            raise ConfigError(f"multiagent.{key} needs a game, and external has one policy.")
        # One that is built to evaluate may only be asked for its spaces.
        if not context.evaluation_episodes:
            _check(settings)
            self._listen()

    def _listen(self) -> None:
        env, offset = self._env, max(self._context.worker_index - 1, 0)
        if env.port + offset > 65535:
            raise ConfigError(f"env_config.port {env.port} leaves no port for every worker.")
        access = Access(env.host, env.port and env.port + offset)
        pair = self.observation_space, self.action_space
        self._server = Server(access, pair, self._arrived.put, self._health)
        self._server.start()
        self.url = access.url
        """Where it listens."""
        _log.warning("Waiting for clients at %s/act", self.url)
        self._remind_at = perf_counter() + _REMINDER_S

    def _health(self) -> dict[str, Any]:
        desk = self._desk
        return {
            "timestep": desk.policy.timestep if desk else None,
            "episodes_open": len(desk.table.open) if desk else 0,
            "episodes_timed_out": desk.timed_out if desk else 0,
        }

    def keep(self, policy_id: str, columns: Sequence[str]) -> None:
        self._columns = columns

    def coordinator(self) -> Coordinator:
        return _Clients()

    def _opened(self, policies: Mapping[str, Policy]) -> Desk:
        if self._desk is None:
            (policy,), context = policies.values(), self._context
            keys = context.settings.info_keys
            self._collector = Collector(self._length, keys, self._columns, context.spectator)
            table = EpisodeTable(self._env.timeout_s, self._env.max_episodes)
            self._desk, self._reported_timeouts = (
                Desk(policy, table, self._collector, learns=True),
                0,
            )
        return self._desk

    def _attend(self, desk: Desk) -> None:
        """Answer all that has arrived, or wait a moment for it."""
        assert self._server is not None
        began, batches = perf_counter(), []
        with suppress(queue.Empty):
            batches.append(self._arrived.get(timeout=_WAIT_S))
            for _ in range(self._arrived.qsize()):
                batches.append(self._arrived.get_nowait())
        self._waited += (now := perf_counter()) - began
        try:
            desk.answer([message for batch in batches for message in batch.messages])
            # Only now, so that a client that waited for the learner does not pass for silent.
            desk.sweep()
        except BaseException:
            self._desk = None  # The episodes are in an unknown state: clients begin new ones.
            raise
        finally:
            for batch in batches:
                self._server.release(batch)
        if batches:
            self._remind_at = now + _REMINDER_S
        elif now > self._remind_at:
            self._remind_at = math.inf
            _log.warning("No client has called for %g s. Waiting at %s/act", _REMINDER_S, self.url)

    def sample_by_policy(self, policies: Mapping[str, Policy], deadline: float) -> Sampled:
        desk, settings = self._opened(policies), self._context.settings
        collector, deadline = self._collector, min(deadline, perf_counter() + _TURN_S)
        is_on_policy = isinstance(settings, SyncSamplesSettings)
        while collector.ready + collector.held * is_on_policy < self._length * self.num_envs:
            if perf_counter() > deadline:
                waited, self._waited = self._waited, 0.0
                return Sampled({}, env_seconds=waited)
            self._attend(desk)
        runs, episodes = collector.take(everything=is_on_policy)
        form = self._length, settings.model.max_seq_len, self._columns, collector.has_masks
        columns = fragment(runs, desk.policy.spaces, *form)
        for episode in episodes:
            episode.reported &= bool(np.any(desk.policy.exploration.reported()))
        notes = desk.timed_out - self._reported_timeouts, collector.has_masks
        waited, self._waited, self._reported_timeouts = self._waited, 0.0, desk.timed_out
        return Sampled({DEFAULT_POLICY_ID: columns}, episodes, None, waited, notes)

    def play_episodes(
        self, policies: Mapping[str, Policy], count: int, seed: int
    ) -> Iterator[Sequence[Episode]]:
        """The first to begin that are played to their end: the first to end would be short ones."""
        if self._server is None:
            self._listen()
        self._desk, ended = None, list[Episode]()
        desk = self._opened(policies)
        while True:
            self._attend(desk)
            ended += (x for x in self._collector.take(everything=True)[1] if x.reported)
            if len(ended) >= count:
                ended = sorted(ended, key=lambda episode: episode.env_index)[:count]
                if all(x.number > ended[-1].env_index for x in desk.table.open.values()):
                    yield ended
                    return
            yield ()

    def close(self) -> None:
        server, self._server = self._server, None
        if server:
            server.close()

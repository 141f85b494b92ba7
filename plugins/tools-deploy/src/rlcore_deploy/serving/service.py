"""A policy behind the protocol, until it is closed."""

from contextlib import suppress
from typing import Any

from rlcore.api import Policy
from rlcore.tools import print_traceback
from rlcore_deploy.protocol.access import Access
from rlcore_deploy.protocol.desk import Desk
from rlcore_deploy.protocol.episodes import EpisodeTable
from rlcore_deploy.protocol.server import Batch, Server
from rlcore_deploy.serving.recording import Recording

_TICK_S = 0.25


class Service:
    """All its work is done on the server's thread, so a request changes threads nowhere."""

    def __init__(
        self, policy: Policy, access: Access, table: EpisodeTable, recording: Recording | None
    ) -> None:
        self.desk, self._recording = Desk(policy, table, recording), recording
        self._requests = self._batches = 0
        self._server = Server(access, policy.spaces.pair, self._answer, self._health)
        self._server.start()
        self._server.loop.call_soon_threadsafe(self._tick)

    def _answer(self, batch: Batch) -> None:
        self._requests, self._batches = self._requests + len(batch.messages), self._batches + 1
        try:
            self.desk.answer(batch.messages)
        except Exception as error:
            print_traceback(error)
            # A custom model may fail on one observation, which must cost no other its answer.
            for message in batch.messages if batch.messages[1:] else ():
                if not message.reply:
                    with suppress(Exception):
                        self.desk.answer([message])
        self._server.release(batch)

    def _tick(self) -> None:
        self._server.loop.call_later(_TICK_S, self._tick)
        self.desk.sweep()
        if self._recording:
            self._recording.flush()

    def _health(self) -> dict[str, Any]:
        desk, recording = self.desk, self._recording
        found: dict[str, Any] = {
            "timestep": desk.policy.timestep,
            "episodes_open": len(desk.table.open),
            "episodes_timed_out": desk.timed_out,
            "requests": self._requests,
            "batches": self._batches,
        }
        if recording:
            found |= {"steps_recorded": recording.steps, "recording_error": recording.failure}
        return found

    def close(self) -> None:
        """The episodes that are open are recorded as truncated."""
        self._server.close()
        self.desk.close()
        if self._recording:
            self._recording.close()

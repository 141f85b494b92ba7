"""The trackers that `trackers` names, each on a thread where it cannot hold training up."""

import logging
import secrets
import threading
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from typing import Any

from pydantic import ValidationError

from rlcore._base.errors import ConfigError
from rlcore._format.logs import ALWAYS
from rlcore._format.results import RESULTS, dotted_settings, plain
from rlcore._plugins import host
from rlcore._settings.base import Settings
from rlcore._training.tracking_key import key_of, write_key
from rlcore.interfaces.tracker import Tracker, TrackerContext

_RETRY_S, _CLOSE_S = 30.0, 30.0
_MOST_WAITING = 10_000
_log = logging.getLogger("rlcore")


def asked_for(settings: Settings) -> dict[str, tuple[type[Tracker], Any]]:
    """By name, each tracker's class and its options."""
    found = {}
    for name, options in settings.trackers.items():
        kind = host.require("tracker", name).load()
        try:
            found[name] = kind, kind.Options.model_validate(options)
        except ValidationError as error:
            first, keys = error.errors()[0], ", ".join(kind.Options.model_fields) or "no options"
            raise ConfigError(
                f"trackers.{name}.{first['loc'][0]}: {first['msg']}. It takes {keys}."
            ) from None
        kind.check()
    return {name: pair for name, pair in found.items() if name.lower() not in ALWAYS}


class _Courier(threading.Thread):
    def __init__(self, name: str, kind: type[Tracker], context: TrackerContext) -> None:
        super().__init__(name=name, daemon=True)
        self._kind, self._about = kind, context
        self._tracker: Tracker | None = None
        self._waiting: deque[Any] = deque(maxlen=_MOST_WAITING)
        self._sending: list[Any] = []
        self._woken, self._closing = threading.Event(), threading.Event()
        self._failures = 0
        self.start()

    def send(self, result: Any) -> None:
        self._waiting.append(result)
        self._woken.set()

    def close(self, best: Path | None, failed: bool) -> None:
        self._best, self._failed = best, failed
        self._closing.set()
        self._woken.set()

    def run(self) -> None:
        is_last = False
        while not is_last:
            self._woken.wait()
            self._woken.clear()
            is_last = self._closing.is_set()
            try:
                self._deliver(is_last)
            except ConfigError as error:
                _log.warning("The tracker %s is given up: %s Training goes on.", self.name, error)
                return
            except (Exception, SystemExit) as error:
                if is_last or not self._failures:
                    then = "What it missed is in the results." if is_last else "Training goes on."
                    _log.warning("The tracker %s failed: %r. %s", self.name, error, then)
                self._failures += 1
                self._closing.wait(_RETRY_S)
                self._woken.set()

    def _deliver(self, is_last: bool) -> None:
        self._tracker = tracker = self._tracker or self._kind(self._about)
        while self._sending or self._waiting:
            self._sending = self._sending or [
                self._waiting.popleft() for _ in range(len(self._waiting))
            ]
            tracker.log(self._sending)
            self._sending = []
        if is_last:
            try:
                if self._best:
                    tracker.keep(self._best)
            finally:
                tracker.close(self._failed)


class Tracking:
    """No tracker's run is begun before the first result."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._asked, self._couriers = asked_for(settings), list[_Courier]()
        for kind, options in self._asked.values():
            kind.check_options(options)
        self._has_begun = False
        self.key, self.name, self.failed = secrets.token_hex(8), name, False
        self.folder: Path | None = None
        self.best: Path | None = None
        """The checkpoint to hand over at the end."""

    def describe(self, algorithm: str, settings: Settings) -> None:
        self._settings = dotted_settings(algorithm, settings.to_dict())

    def context(self, options: Any, iteration: int, timestep: int) -> TrackerContext:
        place = self.folder, iteration, timestep
        return TrackerContext(self.key, self.name, self._settings, options, *place)

    def log(self, result: Mapping[str, Any], iteration: int, timestep: int) -> None:
        """The counts are those from before this result."""
        if self.folder and not self._has_begun:
            # A checkpoint that was taken out of its run has that run's key, but not its results.
            has_results = (self.folder / RESULTS).exists() or not iteration
            self.key = key_of(self.folder, self.key if has_results else secrets.token_hex(8))
            write_key(self.folder, self.key)
        self._has_begun = True
        self._couriers = self._couriers or [
            _Courier(name, kind, self.context(options, iteration, timestep))
            for name, (kind, options) in self._asked.items()
        ]
        for courier in self._couriers:
            courier.send(plain(result))

    def close(self) -> None:
        couriers, self._couriers, deadline = self._couriers, [], monotonic() + _CLOSE_S
        for courier in couriers:
            courier.close(self.best, self.failed)
        for courier in couriers:
            courier.join(max(deadline - monotonic(), 0))
            if courier.is_alive():
                _log.warning(
                    "The tracker %s has not finished within %g s, so it may lack the run's end.",
                    *(courier.name, _CLOSE_S),
                )

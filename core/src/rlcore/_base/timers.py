"""Where an iteration's time goes."""

from time import perf_counter

STAGES = ("env", "act", "wait", "learn", "sync")


class Timers:
    """Seconds by stage, which results report as `timers`."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(STAGES, 0.0)

    def add(self, stage: str, seconds: float) -> None:
        self._seconds[stage] = self._seconds.get(stage, 0.0) + seconds

    def stage(self, name: str) -> "_Stage":
        """A context whose time is added to that stage."""
        return _Stage(self, name)

    def take(self) -> dict[str, float]:
        """The seconds of each stage since the last call."""
        seconds, self._seconds = self._seconds, dict.fromkeys(self._seconds, 0.0)
        return seconds


class _Stage:
    __slots__ = ("_began", "_name", "_timers")

    def __init__(self, timers: Timers, name: str) -> None:
        self._timers, self._name = timers, name

    def __enter__(self) -> None:
        self._began = perf_counter()

    def __exit__(self, *_: object) -> None:
        self._timers.add(self._name, perf_counter() - self._began)

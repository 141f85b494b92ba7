"""Values that change with the timestep."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator


def value_at(points: Sequence[Sequence[float]], timestep: float) -> float:
    """Interpolate `[timestep, value]` points linearly; flat before the first and after the last."""
    after = bisect_right(points, timestep, key=lambda point: point[0])
    if after in (0, len(points)):
        return float(points[max(after - 1, 0)][1])
    (t0, v0), (t1, v1) = points[after - 1], points[after]
    return v0 + (v1 - v0) * (timestep - t0) / (t1 - t0)


def _checked(points: list[list[float]]) -> list[list[float]]:
    if not points or any(len(point) != 2 for point in points):
        raise ValueError("a schedule is a list of [timesteps, value] points")
    if not all(0 <= number < float("inf") for point in points for number in point):
        raise ValueError("a schedule's timesteps and values must be finite and not negative")
    if any(a[0] >= b[0] for a, b in pairwise(points)):
        raise ValueError("a schedule's timesteps must increase")
    return [[int(t) if t.is_integer() else t, value] for t, value in points]


def _checked_times(points: list[list[Any]]) -> list[list[Any]]:
    if not all(len(point) == 2 and type(point[0]) in (int, float) for point in points):
        raise ValueError("a schedule is a list of [timesteps, value] points")
    _checked([[float(time), 0] for time, _ in points])
    if any(type(value) is float and not math.isfinite(value) for _, value in points):
        raise ValueError("a schedule's values must be finite")
    return points


Schedule = Annotated[list[list[float]], AfterValidator(_checked)]
"""A setting's type: `[timesteps, value]` points, of which none is negative."""
AnySchedule = Annotated[list[list[Any]], AfterValidator(_checked_times)]


@dataclass(slots=True)
class Clock:
    """A run's steps. Its policies read their schedules and their exploration off this one count."""

    timestep: int = 0

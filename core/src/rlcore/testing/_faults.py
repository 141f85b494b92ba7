"""Kill a trainer's remote actors for real, to test that training survives."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from rlcore._training.trainer import Trainer
from rlcore.interfaces.actors import Actor


def actor_pid(actor: Actor) -> int:
    """The process id of a ready remote actor."""
    remote: Any = actor
    return int(remote.pid)


def killing(trainer: Trainer, role: str, every_s: float) -> Callable[[], int]:
    """From now on, kill one actor of `role` on this machine every `every_s` seconds of training.

    The victims take turns, and the clock waits while one is being replaced, so that a slow machine
    still trains. The function that is returned tells how many have been killed.
    """
    step, kills, due = trainer.optimizer.step, 0, monotonic() + every_s
    actors: list[Any] = [
        a for a in trainer._supervisor.actors if a.spec.role == role and a.spec.remote
    ]
    assert actors, f"The trainer has no remote {role}."

    def step_and_kill() -> bool:
        nonlocal kills, due
        victim = actors[kills % len(actors)]
        if not all(actor.ready and not actor.failures for actor in actors):
            due = monotonic() + every_s
        elif monotonic() >= due:
            with suppress(ProcessLookupError):
                os.kill(actor_pid(victim), signal.SIGKILL)
            kills, due = kills + 1, monotonic() + every_s
        return step()

    trainer.optimizer.step = step_and_kill  # type: ignore[method-assign]
    return lambda: kills

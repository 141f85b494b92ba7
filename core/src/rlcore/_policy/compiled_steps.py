"""The training steps as the backend compiles them, for as long as that gives the plain numbers."""

import logging
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from rlcore._policy.architecture import Architecture
from rlcore._policy.watch import UnwatchableError, Watch

_MOST_CHANGES = 8
"""Each change costs a new trace or recording."""


class CompiledSteps:
    """A compiled step is trusted once its first call has left the losses' Python values alone."""

    def __init__(self, architecture: Architecture, functions: list[Callable[..., Any]]) -> None:
        self._architecture, self._functions = architecture, functions
        self._watch: Watch | None = None
        self._steps: dict[Hashable, Callable[..., Any]] = {}
        self._changes = 0
        self._is_plain = not architecture.settings.compile

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledSteps, (self._architecture, self._functions)

    def run(self, key: Hashable, step: Callable[..., Any], *inputs: Any, build: Any = None) -> Any:
        """`build` makes the compiled step, where that is not the backend's `compile` of it."""
        if not self._is_plain and not (self._watch and self._watch.is_unchanged()):
            self._start_again()
        if self._is_plain or self._watch is None:
            return step(*inputs)
        if key in self._steps:
            return self._steps[key](*inputs)
        architecture, small = self._architecture, not self._architecture.needs_framework
        self._steps[key] = build() if build else architecture.compiled(step, small=small)
        # Where compiling changes the last bits, a resumed run's first update must not be plain.
        if not (architecture.backend.compiles_exactly or self._watch.reaches_tensors):
            with suppress(Exception):  # A loss that keeps state may fail to trace.
                made = self._steps[key](*inputs)
                if self._watch.is_unchanged():
                    return made
            self._watch.undo()
        return step(*inputs)

    def _start_again(self) -> None:
        self._steps, self._changes = {}, self._changes + 1
        reason = "keeps state in Python"
        try:
            if self._changes <= _MOST_CHANGES:
                self._watch = Watch(self._functions)
                return
        except UnwatchableError as error:
            reason = str(error)
        self._is_plain = True
        logging.getLogger("rlcore").warning(
            "A loss %s, so every update is a plain call, which is slower. A number that changes "
            "belongs in the algorithm's `coefficients`; compile=false says that this is meant.",
            reason,
        )

"""The training steps as the backend compiles them, for as long as that gives the plain numbers."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._policy.architecture import Architecture
from rlcore._policy.reach import Reach

_MOST_CHANGES = 8
"""Each change costs a new trace or recording."""
_FIRST_CALLS, _SHARE_OF_TIME = 32, 0.002
"""The losses' values are read before each of the first calls, and then for this share of a run."""
_COMPARED_AT = frozenset(4**power for power in range(32))
_ADVICE = "A number that changes belongs in the algorithm's `coefficients` or `initial_state`"


class CompiledSteps:
    """A step is compared with the plain call at first, and then ever more rarely.

    That is spared where the backend compiles exactly, which it checks itself, and where the losses
    reach only code and constants, since a first plain call takes JAX seconds.
    """

    def __init__(self, architecture: Architecture, functions: list[Callable[..., Any]]) -> None:
        self._architecture, self._functions = architecture, functions
        self._reaches = list(map(Reach, functions)) if architecture.settings.compile else []
        self._steps: dict[Hashable, Callable[..., Any]] = {}
        self._calls: Counter[Hashable] = Counter()
        self._changes, self._next_look = 0, 0.0
        self._is_plain = not architecture.settings.compile

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledSteps, (self._architecture, self._functions)

    def run(self, key: Hashable, step: Callable[..., Any], *inputs: Any, build: Any = None) -> Any:
        """`build` makes the compiled step, where that is not the backend's `compile` of it."""
        if self._calls[key] < _FIRST_CALLS or time.monotonic() > self._next_look:
            self._changed()
        if self._is_plain:
            return step(*inputs)
        self._calls[key] += 1
        if self._calls[key] not in _COMPARED_AT:
            return self._steps[key](*inputs)
        architecture, is_first = self._architecture, key not in self._steps
        build = build or partial(
            architecture.compiled, step, small=not architecture.needs_framework
        )
        compiled = self._steps[key] = build() if is_first else self._steps[key]
        is_exact = architecture.backend.compiles_exactly
        if not is_exact and all(reach.is_closed for reach in self._reaches):
            made = compiled(*inputs)
            if name := self._changed():
                raise ConfigError(
                    f"The loss {name} keeps state in Python, which {architecture.backend.name} "
                    f"would freeze. {_ADVICE}. Or set compile to false."
                )
            return made
        if is_exact and not is_first:
            return compiled(*inputs)
        plain = step(*inputs)
        if self._changed() or is_exact:
            return plain
        # The compiled result is used, so that a resumed run rounds as an unbroken one does. Where
        # the two differ, compiling again tells rounding from a real change.
        made = compiled(*inputs)
        if self._agree(made, plain) or self._agree(made, build()(*inputs)):
            return made
        self._fall_back("A loss depends on more than its arguments")
        return plain

    def _agree(self, *results: Any) -> bool:
        """By their metrics. Of a round, only the first update's count, as rounding adds up."""
        array = self._architecture.backend.array
        a, b = (x[1][0][0][0] if isinstance(x[1], list | tuple) else array(x[1]) for x in results)
        return bool(np.allclose(a, b, rtol=1e-3, atol=1e-5, equal_nan=True))

    def _changed(self) -> str | None:
        """The name of a loss whose Python values have changed. All is then compiled again."""
        if self._is_plain:
            return None
        start, before = time.monotonic(), self._reaches
        self._reaches = list(map(Reach, self._functions))
        self._next_look = start + (time.monotonic() - start) / _SHARE_OF_TIME
        for function, old, new in zip(self._functions, before, self._reaches, strict=True):
            if old.values != new.values:
                function = getattr(function, "func", function)
                name = getattr(function, "__qualname__", type(function).__name__)
                self._steps, self._calls, self._changes = {}, Counter(), self._changes + 1
                if self._changes >= _MOST_CHANGES:
                    self._fall_back(f"The loss {name} keeps state in Python")
                return name
        return None

    def _fall_back(self, reason: str) -> None:
        self._is_plain = True
        logging.getLogger("rlcore").warning(
            "%s, so every update is a plain call, which is slower. %s; compile=false says that "
            "this is meant.",
            *(reason, _ADVICE),
        )

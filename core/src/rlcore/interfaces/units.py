"""How a loss says that it learns in any units."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Units:
    """Decorate every loss of an algorithm with one of these, and its filters default to `auto`.

    Its networks are then given standardised observations. Where it has `value_heads`, those hold
    returns divided by a running scale: the loss passes the batch's rewards and returns, which stay
    in the user's units, through `networks.scaled`, and `extras` gets the heads multiplied back.
    """

    value_heads: Sequence[str] = ()
    size: float = 1.0
    """How large a typical return is, once scaled."""
    reach: float = math.inf
    """For heads that cannot hold more: the scale grows until no scaled reward is larger."""

    def __call__(self, loss: Function) -> Function:
        loss.rlcore_units = replace(self, value_heads=tuple(self.value_heads))  # type: ignore[attr-defined]
        return loss

    @staticmethod
    def of(losses: Iterable[Callable[..., Any]]) -> "Units | None":
        """What all of the losses declare. One that declares nothing needs the raw values."""
        found: list[Any] = [
            getattr(loss, "rlcore_units", None)
            or getattr(loss.func if isinstance(loss, partial) else None, "rlcore_units", None)
            for loss in losses
        ]
        return max(found, key=lambda x: len(x.value_heads)) if found and all(found) else None

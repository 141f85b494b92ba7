"""Adam and RMSprop on flat weights, in the form that `torch.optim` gives them."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from rlcore._base.errors import ConfigError
from rlcore._base.types import Tensor
from rlcore._data.ops import Ops
from rlcore._settings.base import Settings
from rlcore.interfaces.algorithm import Algorithm


class Adam:
    name = "adam"
    slots = ("m", "v")
    reads = ("adam_epsilon",)

    def __init__(self, settings: Settings) -> None:
        self._epsilon = settings.adam_epsilon

    def factors(self, lr: float, count: int) -> tuple[float, float]:
        """The rate and epsilon of update number `count`, from 1, with the bias correction in."""
        correction = math.sqrt(1 - 0.999**count)
        return lr * correction / (1 - 0.9**count), self._epsilon * correction

    def apply(
        self, ops: Ops, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], *factors: Tensor
    ) -> Sequence[Tensor]:
        """The new weights, followed by the new slots."""
        return ops.adam(weights, gradient, *slots, *factors)


class RmsProp:
    name = "rmsprop"
    slots = ("square", "velocity")
    reads = ("decay", "epsilon")

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def factors(self, lr: float, count: int) -> tuple[float, float]:
        return lr, self._settings.epsilon

    def apply(
        self, ops: Ops, weights: Tensor, gradient: Tensor, slots: Sequence[Tensor], *factors: Tensor
    ) -> Sequence[Tensor]:
        (square, velocity), (rate, epsilon) = slots, factors
        decay, momentum = self._settings.decay, self._settings.momentum
        square = decay * square + (1 - decay) * (gradient * gradient)
        step = gradient / (ops.sqrt(square) + epsilon)
        velocity = momentum * velocity + step if momentum else step
        return weights - rate * velocity, square, velocity


def update_rule(name: str, settings: Settings) -> Adam | RmsProp:
    if name not in (Adam.name, RmsProp.name):
        raise ConfigError(f"Unknown update rule {name!r}. Use 'adam' or 'rmsprop'.")
    return Adam(settings) if name == Adam.name else RmsProp(settings)


def check_unused(algorithm: Algorithm, settings: Settings, stored: Mapping[str, Any]) -> None:
    """Presets and others' files refine a rule that is not in use. Momentum is more than that."""
    used = {x.update_rule or settings.opt_type for x in algorithm.objectives(settings)}
    if RmsProp.name not in used and settings.momentum not in (0, stored.get("momentum")):
        raise ConfigError(
            f"momentum is {settings.momentum}, but Adam has its own and does not read it. Remove "
            "it, or set opt_type to rmsprop."
        )
    defaults = settings.defaults()
    for rule in (x for x in (Adam, RmsProp) if x.name not in used):
        if given := [key for key in rule.reads if getattr(settings, key) != defaults[key]]:
            logging.getLogger("rlcore").warning(
                "Without opt_type %s, nothing reads %s.", rule.name, ", ".join(given)
            )

"""The core's loop of asynchronous gradients, with the losses that BC reports."""

import math
import weakref
from typing import Any

from rlcore.api import AsyncGradientsOptimizer, Learned, OptimizerContext
from rlcore_bc.estimating.held_out import HeldOut
from rlcore_bc.feeding.batches import Recording
from rlcore_bc.feeding.shares import share_of


class CloningOptimizer(AsyncGradientsOptimizer):
    result_keys = ("mean_loss", "validation_loss", "estimate")

    def __init__(self, context: OptimizerContext) -> None:
        super().__init__(context)
        if context.setup.offset:
            self.policy.value_offset = context.setup.offset
        self._loss, self._steps = 0.0, 0
        self._estimates = HeldOut(context.setup, self.policy)
        self._held_out: Recording | None = None
        dataset, episodes = context.setup.dataset, context.setup.validation
        if len(episodes):
            share, spaces = share_of(episodes, dataset.lengths, 0, 1), self.policy.spaces
            title = "Reading the held-out episodes"
            self._held_out = Recording(dataset, share, spaces, self.settings, title)
            weakref.finalize(self, self._held_out.close)

    def applied(self, learned: Learned) -> None:
        self._loss += learned.metrics["total_loss"] * learned.steps
        self._steps += learned.steps

    def report(self, result: dict[str, Any]) -> None:
        result["mean_loss"] = self._loss / self._steps if self._steps else math.nan
        result["validation_loss"] = self._validation_loss()
        self._estimates.report(result)
        self._loss, self._steps = 0.0, 0

    def _validation_loss(self) -> float:
        if self._held_out is None:
            return math.nan
        loss, steps = 0.0, 0
        for batch in self._held_out.once(self.policy, self.settings.validation_steps):
            log_probs = self.policy.evaluate_batch(batch)["action_logp"][batch["valid"]]
            loss, steps = loss - float(log_probs.sum()), steps + len(log_probs)
        return loss / steps

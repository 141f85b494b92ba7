"""Run a network with memory over a batch of replay's windows.

A loss that is written for single steps asks for row 0, the observation, or row 1, the one to
bootstrap from. Here it gets those of all T steps of each window, and so needs no change.
"""

from functools import partial

from rlcore._base.errors import ConfigError
from rlcore._base.types import Tensor
from rlcore._data.observations import MASK_KEY
from rlcore._data.ops import Ops
from rlcore._policy.architecture import Architecture
from rlcore._policy.memory import follow
from rlcore._policy.network import READ_KEY, Outputs
from rlcore._policy.part import Tensors

BURNS = "burns"
"""The column that only windows have: 1 where the first rows bring the memory up to date."""


class Unrolled:
    """What one network's towers make of every row after the burn-in, which gets no gradient."""

    def __init__(
        self,
        ops: Ops,
        architecture: Architecture,
        name: str,
        batch: Tensors,
        weights: Tensors,
        constants: Tensors,
    ) -> None:
        self._ops, self._batch, self._network = ops, batch, architecture.networks[name]
        self._burn_in: int = architecture.settings.burn_in_steps  # type: ignore[attr-defined]
        self._steps, self._width = batch["valid"].shape
        self._choices = architecture.spaces.actions.num_logits

        def run(rows: slice, given: Tensors, state: list[Tensor]) -> tuple[list[Tensor], ...]:
            inputs = architecture.inputs(ops, given, batch, rows)
            recur = partial(follow, starts=batch["episode_start"][rows])
            return self._network.features(ops, given, inputs, state, recur)

        burns = batch[BURNS][0]
        # Only the network that acted has left its memory.
        state = [
            batch[f"state/{i}"][0]
            if name == architecture.acting
            else ops.constant(x[None].repeat(self._width, 0), burns)
            for i, x in enumerate(self._network.initial_state)
        ]
        if self._burn_in:
            _, later = run(slice(self._burn_in), constants, state)
            state = [
                ops.where(ops.reshape(burns, (-1, *[1] * (len(new.shape) - 1))) > 0, new, old)
                for new, old in zip(later, state, strict=True)
            ]
        features, _ = run(slice(self._burn_in, None), weights, state)
        self._features = [ops.reshape(x, (-1, self._width, x.shape[-1])) for x in features]

    def _picked(self, x: Tensor, ahead: bool) -> Tensor:
        """From [R, B, F], each step's own row or the one that it bootstraps from, as [T B, F]."""
        ops, steps = self._ops, self._steps
        found = x[int(ahead) : steps + ahead]
        if ahead and "n_steps" in self._batch:
            reach = ops.to_float(self._batch["n_steps"])[..., None]
            for k in range(2, x.shape[0] - steps + 1):
                found = ops.where(reach > k - 0.5, x[k : steps + k], found)
        return ops.reshape(found, (steps * self._width, -1))

    def heads(self, weights: Tensors, rows: slice | None, given: Tensors, frozen: bool) -> Outputs:
        """`given` holds the columns [T, B, ...] that join after the memory."""
        if rows not in (slice(0, 1), slice(1, 2)):
            raise ConfigError(
                "With memory, a loss on replay must run its networks on the rows slice(0, 1) or "
                f"slice(1, 2), not {rows}. Turn model.use_lstm off, or change the loss."
            )
        if READ_KEY in given:
            raise ConfigError("On replay, only a network with memory=False can be given `read`.")
        ops, ahead, lead = self._ops, rows == slice(1, 2), (self._steps, self._width)
        features = [ops.stop_gradient(x) if frozen else x for x in self._features]
        inputs = {key: ops.reshape(x, (lead[0] * lead[1], -1)) for key, x in given.items()}
        heads = self._network.heads(
            ops, weights, [self._picked(x, ahead) for x in features], inputs
        )
        if MASK_KEY in self._batch:
            masks = self._batch[MASK_KEY][self._burn_in :]
            masks = ops.reshape(masks, (-1, self._width, self._choices))
            heads["action_mask"] = self._picked(masks, ahead)
        return Outputs({k: ops.reshape(x, (*lead, *x.shape[1:])) for k, x in heads.items()})

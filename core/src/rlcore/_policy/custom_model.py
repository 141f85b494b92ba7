"""A user's model as an encoder, which turns a batch of observations into features [N, size]."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError, Error
from rlcore._base.types import Tensor, Weights
from rlcore._data.ops import Ops
from rlcore._policy.part import PROBE_ROWS, Part, PartContext, Tensors, shapes_of
from rlcore.interfaces.backend import Backend


class CustomEncoder(Part):
    """A user's model. One that returns `(outputs, value)` has `size` 0, and takes no heads."""

    side_by_side = False

    def __init__(
        self,
        context: PartContext,
        backend: Backend,
        build: Callable[[], Any],
        seed: int,
        num_outputs: int,
    ) -> None:
        device = backend.devices(0, False)[0]
        self.prefix, self.observations = f"{context.name}/custom/", context.spaces.observations
        zeros = [np.zeros((PROBE_ROWS, *x.shape), np.float32) for x in self.observations.leaves]
        obs = self.observations.nest.build([backend.tensor(x, device) for x in zeros])
        self.model = backend.wrap_model(build, seed, obs)
        self.names = [*self.model.parameters, *self.model.buffers]
        for key, x in self.model.parameters.items():
            context.weight(f"custom/{key}", x)
        self.buffers: Weights = {self.prefix + key: x for key, x in self.model.buffers.items()}
        self.initial_state = self.model.initial_state or ()
        self.size = self._probe(backend, obs, num_outputs)

    def _probe(self, backend: Backend, obs: Any, num_outputs: int) -> int:
        """Call the model once, check what it returns, and give the width of its features."""
        device, n = backend.devices(0, False)[0], PROBE_ROWS
        state = [backend.tensor(np.stack([x] * n), device) for x in self.initial_state]
        values = self.model.parameters | self.model.buffers
        try:
            with backend.on(device):
                weights = {key: backend.tensor(x, device) for key, x in values.items()}
                result, next_state = self.model.apply(weights, obs, state)
        except Error:
            raise
        except Exception as error:
            shapes = [(n, *leaf.shape) for leaf in self.observations.leaves]
            error.add_note(f"Raised by the custom model, on observations of shape {shapes}.")
            raise
        found, expected = shapes_of(list(next_state)), shapes_of(state)
        if found != expected:
            raise ConfigError(
                f"The custom model returned a state of shapes {found}; {expected} was expected for "
                f"a batch of {n}."
            )
        found = shapes_of(result)
        if found in ([(n, num_outputs), (n,)], [(n, num_outputs), (n, 1)]):
            return 0
        if isinstance(found, tuple) and len(found) == 2 and found[0] == n and found[1]:
            return int(found[1])
        raise ConfigError(
            f"For a batch of N = {n} the custom model returned {found}. It must return features "
            f"[N, F], or a pair of outputs [N, {num_outputs}] and value [N]."
        )

    def _inputs(self, weights: Tensors, obs: Tensors) -> tuple[Tensors, Any]:
        nest = self.observations.nest.build([obs[key] for key in self.observations.keys])
        return {key: weights[self.prefix + key] for key in self.names}, nest

    def __call__(self, ops: Ops, weights: Tensors, x: Tensors) -> Any:
        obs = {key: x[key] for key in self.observations.keys}
        return obs if self.initial_state else self.step(ops, weights, obs, ())[0]

    def step(
        self, ops: Ops, weights: Tensors, x: Tensors, state: Sequence[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        result, state = self.model.apply(*self._inputs(weights, x), state)
        if not self.size:
            result = ops.concat([result[0], ops.reshape(result[1], (-1, 1))])
        return result, state

    def refresh(self, ops: Ops, weights: Tensors, obs: Tensors) -> dict[str, Tensor]:
        """The running statistics after the model has seen `obs`."""
        like = next(iter(obs.values()))
        state = [ops.constant(np.stack([x] * like.shape[0]), like) for x in self.initial_state]
        changed = self.model.refresh(*self._inputs(weights, obs), state)
        return {self.prefix + key: value for key, value in changed.items()}

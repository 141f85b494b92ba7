"""A user's `flax.nnx.Module` as a pure function of its weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from flax import nnx

from rlcore import ConfigError
from rlcore.api import Array, CustomModel, Tensor, Weights


def _named(state: Any) -> dict[str, Any]:
    flat = nnx.to_flat_state(nnx.pure(state))
    return {".".join(map(str, path)): value for path, value in flat}


def _arrays(state: Any) -> Weights:
    return {name: np.array(value) for name, value in _named(state).items()}


class FlaxModel(CustomModel):
    def __init__(self, build: Callable[..., Any], seed: int) -> None:
        module = build(rngs=nnx.Rngs(seed))
        if not isinstance(module, nnx.Module):
            raise ConfigError(
                f"The custom model {type(module).__name__} is not a flax.nnx.Module, and framework "
                "is jax. For a torch.nn.Module, set framework to torch; for a keras.Model, set "
                "framework to tf. Wrap a Linen module in nnx.bridge.ToNNX."
            )
        module.eval()
        split: Any = nnx.split(module, nnx.RngState, nnx.Param, ...)
        self._graph, self._streams, trained, fixed = split
        self.parameters, self.buffers = _arrays(trained), _arrays(fixed)
        self._paths = [path for part in (trained, fixed) for path, _ in nnx.to_flat_state(part)]
        self.has_statistics = bool(_named(nnx.state(module, nnx.BatchStat)))
        self.initial_state: list[Array] | None = None
        if initial_state := getattr(module, "initial_state", None):
            state = initial_state()
            self._state_type = type(state) if isinstance(state, list | tuple) else None
            parts = state if self._state_type else [state]
            self.initial_state = [np.array(part, np.float32) for part in parts]

    def _with(self, weights: Mapping[str, Tensor]) -> Any:
        flat = [(path, weights[".".join(map(str, path))]) for path in self._paths]
        return nnx.merge(self._graph, self._streams, nnx.from_flat_state(flat), copy=True)

    def _call(self, module: Any, obs: Any, state: Sequence[Tensor]) -> tuple[Any, Sequence[Tensor]]:
        if self.initial_state is None:
            return module(obs), ()
        kind = list if self._state_type is list else tuple
        returned = module(obs, kind(state) if self._state_type else state[0])
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ConfigError("A custom model with initial_state() must return (result, state).")
        result, after = returned
        return result, after if isinstance(after, list | tuple) else [after]

    def apply(
        self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]
    ) -> tuple[Any, Sequence[Tensor]]:
        return self._call(self._with(weights), obs, state)

    def refresh(
        self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]
    ) -> Mapping[str, Tensor]:
        module = self._with(weights)
        module.set_attributes(use_running_average=False, raise_if_not_found=False)
        self._call(module, obs, state)
        return _named(nnx.state(module, nnx.BatchStat))

"""A user's `torch.nn.Module` as a pure function of its weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rlcore import ConfigError
from rlcore.api import Array, CustomModel, Tensor, flatten_tensors, map_tensors


def _array(value: Any) -> Array:
    return np.array(value.numpy(force=True) if isinstance(value, torch.Tensor) else value)


class TorchModel(CustomModel):
    def __init__(self, module: Any) -> None:
        if not isinstance(module, torch.nn.Module):
            raise ConfigError(
                f"The custom model {type(module).__name__} is not a torch.nn.Module, and framework "
                "is torch. For a keras.Model, set framework to tf; for Flax, set framework to jax."
            )
        self._module = module.cpu().eval()
        if any(map(torch.nn.parameter.is_lazy, module.parameters())):
            raise ConfigError("The custom model has lazy layers. Call it once in its __init__.")
        for layer in module.modules():
            if isinstance(layer, torch.nn.RNNBase):  # cuDNN has no backward pass in eval mode.
                layer.dropout = 0.0
                layer.train()
        self._writes_input: bool | None = None
        named = dict(module.named_parameters())
        self.parameters = {k: _array(p) for k, p in named.items() if p.requires_grad}
        fixed = {k: p for k, p in named.items() if not p.requires_grad} | dict(
            module.named_buffers()
        )
        self.buffers = {name: _array(value) for name, value in fixed.items()}
        # A frozen layer keeps its statistics too, as it does in Keras.
        self._norms = {
            name: layer
            for name, layer in module.named_modules()
            if getattr(layer, "track_running_stats", False)
            and (not layer.affine or layer.weight.requires_grad)
        }
        self.has_statistics = bool(self._norms)
        self.initial_state: list[Array] | None = None
        if initial_state := getattr(module, "initial_state", None):
            state = initial_state()
            self._state_type = type(state) if isinstance(state, list | tuple) else None
            parts = state if self._state_type else [state]
            self.initial_state = [_array(part).astype(np.float32) for part in parts]

    def apply(
        self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]
    ) -> tuple[Any, Sequence[Tensor]]:
        if self._writes_input is False:
            return self._call(weights, obs, state)
        # A model that changes its input in place, as in `x /= 255`, must be given a copy.
        obs, leaves = map_tensors(torch.clone, obs), list[Tensor]()
        flatten_tensors(obs, torch.Tensor, leaves)
        returned = self._call(weights, obs, state)
        self._writes_input = any(x.is_inference() or getattr(x, "_version", 1) for x in leaves)
        return returned

    def _call(
        self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]
    ) -> tuple[Any, Sequence[Tensor]]:
        if self.initial_state is None:
            return torch.func.functional_call(self._module, dict(weights), (obs,)), ()
        given = (
            (list if self._state_type is list else tuple)(state) if self._state_type else state[0]
        )
        returned = torch.func.functional_call(self._module, dict(weights), (obs, given))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ConfigError("A custom model with initial_state() must return (result, state).")
        result, after = returned
        return result, after if isinstance(after, list | tuple) else [after]

    def refresh(
        self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]
    ) -> Mapping[str, Tensor]:
        statistics = {
            name: weights[name].clone()
            for prefix, layer in self._norms.items()
            for name, _ in layer.named_buffers(prefix)
        }
        try:
            for layer in self._norms.values():
                layer.train()
            self.apply({**weights, **statistics}, obs, state)
        finally:
            for layer in self._norms.values():
                layer.eval()
        return statistics

"""A user's `keras.Model` as a pure function of its weights."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from rlcore import ConfigError
from rlcore.api import Array, CustomModel, Tensor
from rlcore_tf.runtime import tf


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras seeds Python and NumPy too, so give the program its own streams back."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def _members(value: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Layers and variables by attribute: Keras's own names count all that the process has made."""
    if id(value) in seen:
        return
    children: list[tuple[Any, Any]] = []
    if isinstance(value, keras.Layer | keras.Variable | tf.Variable):
        seen.add(id(value))
        yield path, value
    if isinstance(value, keras.Sequential | keras.Function):
        children = list(enumerate(value.layers))
    elif isinstance(value, keras.Layer):
        children = [(k.lstrip("_"), x) for k, x in vars(value).items() if k not in _LISTINGS]
    elif isinstance(value, Mapping):
        children = list(value.items())
    elif isinstance(value, list | tuple):
        children = list(enumerate(value))
    for key, child in children:
        yield from _members(child, f"{path}.{key}" if path else str(key), seen)


_LISTINGS = frozenset(vars(keras.Model()))


class KerasModel(CustomModel):
    def __init__(self, model: Any, obs: Any) -> None:
        if not isinstance(model, keras.Layer):
            raise ConfigError(
                f"The custom model {type(model).__name__} is not a keras.Model, and framework is "
                "tf. For a torch.nn.Module, set framework to torch."
            )
        self._model = model
        takes_mode = "training" in inspect.signature(model.call).parameters
        self._options = {"training": False} if takes_mode else {}
        self.initial_state: list[Array] | None = None
        if hasattr(model, "initial_state"):
            state = model.initial_state()
            self._state_type = type(state) if isinstance(state, list | tuple) else None
            parts = state if self._state_type else [state]
            self.initial_state = [np.array(part, np.float32) for part in parts]
        rows = tf.nest.flatten(obs)[0].shape[0]
        self._call(obs, [tf.stack([x] * rows) for x in self.initial_state or ()])

        members = dict(_members(model, "", set()))
        paths = {id(member): path for path, member in members.items()}
        self._variables = {paths.get(id(x), f"weights.{i}"): x for i, x in enumerate(model.weights)}
        trained = {id(x) for x in model.trainable_weights}
        self.parameters, self.buffers = {}, {}
        for name, x in self._variables.items():
            (self.parameters if id(x) in trained else self.buffers)[name] = np.array(x.numpy())
        self._measuring = False
        self._statistics = []
        for layer in members.values():
            if (
                isinstance(layer, keras.layers.BatchNormalization)
                and layer.built
                and layer.trainable
            ):
                layer.call = self._in_our_mode(layer.call)
                self._statistics += [
                    paths[id(x)] for x in (layer.moving_mean, layer.moving_variance)
                ]
        self.has_statistics = bool(self._statistics)

    def _in_our_mode(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def forced(inputs: Tensor, training: Any = None, mask: Any = None) -> Any:
            return call(inputs, training=self._measuring, mask=mask)

        return forced

    def _call(self, obs: Any, state: Sequence[Tensor]) -> tuple[Any, Sequence[Tensor]]:
        if self.initial_state is None:
            return self._model(obs, **self._options), ()
        given = (
            (list if self._state_type is list else tuple)(state) if self._state_type else state[0]
        )
        returned = self._model(obs, given, **self._options)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ConfigError("A custom model with initial_state() must return (result, state).")
        result, after = returned
        return result, after if isinstance(after, list | tuple) else [after]

    def _scope(self, weights: Mapping[str, Tensor]) -> Any:
        return keras.StatelessScope([(x, weights[name]) for name, x in self._variables.items()])

    def apply(
        self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]
    ) -> tuple[Any, Sequence[Tensor]]:
        with self._scope(weights):
            return self._call(obs, state)

    def refresh(
        self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]
    ) -> Mapping[str, Tensor]:
        self._measuring = True
        try:
            with self._scope(weights) as scope:
                self._call(obs, state)
        finally:
            self._measuring = False
        return {name: scope.get_current_value(self._variables[name]) for name in self._statistics}

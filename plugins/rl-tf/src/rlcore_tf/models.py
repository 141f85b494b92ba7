"""A user's `keras.Model` as a pure function of its weights."""

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from rlcore import ConfigError, Error
from rlcore.api import Array, CustomModel, Tensor, signature_of
from rlcore_tf.loading import tf
from rlcore_tf.members import members


def build_model(build: Callable[[], Any], seed: int, obs: Any) -> "KerasModel":
    if keras.backend.backend() != "tensorflow":
        raise ConfigError(
            f"Keras is set to run on {keras.backend.backend()}, and a custom model under framework "
            "tf needs it on TensorFlow. Set KERAS_BACKEND=tensorflow before Keras is imported."
        )
    # Keras seeds Python and NumPy too, so the program gets its own streams back.
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    keras.utils.set_random_seed(seed)
    try:
        return KerasModel(build(), obs)
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


class KerasModel(CustomModel):
    def __init__(self, model: Any, obs: Any) -> None:
        if not isinstance(model, keras.Layer):
            raise ConfigError(
                f"The custom model {type(model).__name__} is not a keras.Model, and framework is "
                "tf. For a torch.nn.Module, set framework to torch; for Flax, set framework to jax."
            )
        self._model = model
        takes_mode = "training" in signature_of(model.call).parameters
        self._options = {"training": False} if takes_mode else {}
        self.initial_state: list[Array] | None = None
        if hasattr(model, "initial_state"):
            state = model.initial_state()
            self._state_type = type(state) if isinstance(state, list | tuple) else None
            parts = state if self._state_type else [state]
            self.initial_state = [np.array(part, np.float32) for part in parts]
        self._first_result = self._first_call(obs)

        found = members(model)
        paths = {id(member): path for path, member in found.items()}
        self._variables = {paths.get(id(x), f"weights.{i}"): x for i, x in enumerate(model.weights)}
        self.parameters, self.buffers = {}, {}
        trained = {id(x) for x in model.trainable_weights}
        for name, x in self._variables.items():
            (self.parameters if id(x) in trained else self.buffers)[name] = np.array(x.numpy())

        self._measuring = False
        self._statistics: list[str] = []
        for path, member in found.items():
            _check_member(path, member)
            _undo_tf_function(member)
            if isinstance(member, keras.layers.BatchNormalization) and member.built:
                member.call = self._in_our_mode(member.call)
                if member.trainable:
                    moving = member.moving_mean, member.moving_variance
                    self._statistics += [paths[id(x)] for x in moving]
        self.has_statistics = bool(self._statistics)
        self._step = tf.function(self._apply, autograph=False)

    def _first_call(self, obs: Any) -> Any:
        """Keras makes a model's variables in it."""
        leaves = tf.nest.flatten(obs)
        state = [tf.stack([x] * leaves[0].shape[0]) for x in self.initial_state or ()]
        try:
            return self._call(obs, state)
        except Error:
            raise
        except Exception as error:
            shapes = [tuple(x.shape) for x in leaves]
            error.add_note(f"Raised by the custom model, on observations of shape {shapes}.")
            raise

    def _in_our_mode(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """Keras has one `training` flag, but statistics are measured with dropout still off."""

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

    def _apply(self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]) -> Any:
        with self._scope(weights):
            returned = self._call(obs, state)
        rows = tf.nest.flatten(obs)[0].shape[0]

        def settled(x: Any, first: Any) -> Any:
            """Mixed precision returns halves, and `tf.shape` loses fixed shapes in a graph."""
            if tf.is_symbolic_tensor(x):
                x = tf.ensure_shape(x, (rows, *first.shape[1:]))
            return tf.cast(x, tf.float32) if tf.is_tensor(x) else x

        return tf.nest.map_structure(settled, returned, self._first_result)

    def apply(
        self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]
    ) -> tuple[Any, Sequence[Tensor]]:
        # A model with memory is called for every row of a batch, and one trace serves them all.
        shared = state and not tf.executing_eagerly()
        result, after = (self._step if shared else self._apply)(dict(weights), obs, list(state))
        return result, after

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


def _check_member(path: str, member: Any) -> None:
    if isinstance(member, tf.Variable) and member.trainable:
        raise ConfigError(
            f"The custom model's {path} is a tf.Variable, which Keras neither trains nor saves. "
            "Make it with self.add_weight()."
        )
    if isinstance(member, keras.layers.RNN) and member.stateful:
        raise ConfigError(
            f"The custom model's {path} is stateful, so nothing could reset it between episodes. "
            "Give the model an initial_state() method, and have it take and return its state."
        )


def _undo_tf_function(member: Any) -> None:
    """A method under `tf.function` would keep the weights of its first trace for ever.

    It keeps AutoGraph, for the sake of which such methods are decorated.
    """
    autograph = tf.__internal__.autograph
    for name in dir(member) if isinstance(member, keras.Layer) else ():
        method = inspect.getattr_static(member, name, None)
        if isinstance(method, tf.types.experimental.PolymorphicFunction):
            plain = method.python_function
            bound = plain if name in vars(member) else plain.__get__(member)
            setattr(member, name, autograph.tf_convert(bound, autograph.control_status_ctx()))

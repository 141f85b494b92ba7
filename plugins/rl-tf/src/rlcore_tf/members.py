"""Name a Keras model's layers and variables by their attributes, as in `blocks.0.kernel`.

Keras's own names count the layers that the process has made, so two copies of a model differ.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import keras

from rlcore_tf.loading import tf

_KERAS_OWN = frozenset(vars(keras.Model(name="empty")))
"""Attributes such as `_layers`, which list again what the model's own attributes hold."""
_TENSORFLOW_OWN = "_self_"


def members(model: Any) -> dict[str, Any]:
    """Every layer and variable once, by its first path. The model itself has the path ''."""
    return dict(_walk(model, "", set()))


def _walk(value: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(value) in seen:
        return
    if isinstance(value, keras.Layer | keras.Variable | tf.Variable):
        seen.add(id(value))
        yield path, value
    for key, child in _children(value):
        yield from _walk(child, f"{path}.{key}" if path else str(key), seen)


def _children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, keras.Sequential | keras.Function) and isinstance(value, keras.Model):
        return list(enumerate(value.layers))
    if isinstance(value, keras.Layer):
        named = {
            key: x
            for key, x in vars(value).items()
            if key not in _KERAS_OWN and not key.startswith(_TENSORFLOW_OWN)
        }
        # Dense keeps its `kernel` in `_kernel`.
        return [(k if k.lstrip("_") in named else k.lstrip("_"), x) for k, x in named.items()]
    if isinstance(value, Mapping):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list | tuple) else []

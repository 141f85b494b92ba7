"""What a backend must do: each op's values and gradients, and then real training."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlcore._base.types import Array
from rlcore._data.numpy_ops import numpy_ops
from rlcore._data.ops import Ops
from rlcore._plugins import host
from rlcore.interfaces.backend import Backend
from rlcore.testing._checks import check_backend_parity, check_learning, check_shard_equivalence
from rlcore.testing._envs import MatchEnv, PixelEnv, RandomEnv
from rlcore.testing._reference import REFERENCE

_INDEX = np.array([[0, 3, 1], [2, 2, 0]])
_CASES: dict[str, Callable[[Ops, Any, Any], Any]] = {
    # Each gets two [2, 3, 4] tensors.
    "exp": lambda ops, a, b: ops.exp(a),
    "log": lambda ops, a, b: ops.log(a * a + 1.0),
    "sqrt": lambda ops, a, b: ops.sqrt(a * a + 1.0),
    "abs": lambda ops, a, b: ops.abs(a),
    "tanh": lambda ops, a, b: ops.tanh(a) + ops.tanh(b * 1000.0),
    "sigmoid": lambda ops, a, b: ops.sigmoid(a) + ops.sigmoid(b * 1000.0),
    "softplus": lambda ops, a, b: ops.softplus(a) + ops.softplus(b * 1000.0) / 1000.0,
    "relu": lambda ops, a, b: ops.relu(a),
    "where": lambda ops, a, b: ops.where(a > 0, b, 2.0) * ops.where(b < 0, 3.0, a),
    "minimum": lambda ops, a, b: ops.minimum(a, b) + ops.minimum(a, 0.25),
    "maximum": lambda ops, a, b: ops.maximum(a, b[0]) + ops.maximum(a, 0.25),
    "clip": lambda ops, a, b: ops.clip(a, -0.25, 0.25),
    "sum": lambda ops, a, b: ops.sum(a, -1) * ops.sum(b) + ops.sum(b, 0)[:, 0],
    "argmax": lambda ops, a, b: ops.gather(b, ops.argmax(a)),
    "log_softmax": lambda ops, a, b: ops.log_softmax(a + 20.0),
    "gather": lambda ops, a, b: ops.gather(a, ops.to_float(ops.constant(_INDEX, a))),
    "reshape": lambda ops, a, b: ops.reshape(a, (6, -1)),
    "transpose": lambda ops, a, b: ops.transpose(a, (2, 0, 1)),
    "concat": lambda ops, a, b: ops.concat([ops.concat([a, b]), ops.concat([b, b])], 0),
    "stack": lambda ops, a, b: ops.stack([*ops.unstack(a), b[0]]),
    "split": lambda ops, a, b: ops.split(a, [1, 3])[0] * ops.split(b, [1, 3])[1],
    "to_float": lambda ops, a, b: ops.to_float(a > 0) * b,
    "dense": lambda ops, a, b: ops.dense(a[0], ops.transpose(b[0], (1, 0)), b[1, :, 0]),
    "layer_norm": lambda ops, a, b: ops.layer_norm(a[0], b[0, 0], b[1, 0]),
    "sum_of_products": lambda ops, a, b: ops.sum_of_products(a, b) + ops.sum_of_products(a, b[0]),
}


def _convolved(x: Array, w: Array, b: Array, stride: int, padding: Sequence[int]) -> Array:
    x = np.pad(x, [(0, 0), padding[:2], padding[2:], (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[1:3], (1, 2))
    result: Array = np.einsum("nyxchw,ohwc->nyxo", windows[:, ::stride, ::stride], w) + b
    return result


def _differentiated(backend: Backend, case: Any, inputs: Sequence[Array]) -> list[Array]:
    """A case's value, and the gradients of a weighted sum of it."""
    ops, device = backend.ops, backend.devices(0, False)[0]

    def scalar(tensors: Sequence[Any]) -> Any:
        value = case(ops, *tensors)
        weights = np.cos(np.arange(np.prod(value.shape), dtype=np.float32)).reshape(value.shape)
        return ops.sum(value * ops.constant(weights, value)), ops.stop_gradient(value)

    compiled = backend.compile(lambda tensors: backend.gradients(scalar, tensors), small=False)
    with backend.on(device):
        gradients, value = compiled([backend.tensor(x, device) for x in inputs])
    return [backend.array(x) for x in (value, *gradients)]


def _check_op(backend: Backend, name: str, case: Any, inputs: Sequence[Array]) -> None:
    value, *gradients = _differentiated(backend, case, inputs)
    assert {x.dtype for x in (value, *gradients)} == {np.dtype(np.float32)}, f"{name}: not float32"
    np.testing.assert_allclose(value, case(numpy_ops, *inputs), 1e-5, 1e-5, err_msg=name)
    weights = np.cos(np.arange(value.size)).reshape(value.shape)
    rng = np.random.default_rng(1)
    for i, gradient in enumerate(gradients):
        direction = rng.uniform(-1, 1, gradient.shape)
        ends = []
        for step in (2e-3, -2e-3):
            moved = [
                x + np.float32(step * (j == i)) * direction.astype("f")
                for j, x in enumerate(inputs)
            ]
            ends.append((case(numpy_ops, *moved) * weights).sum())
        slope = (ends[0] - ends[1]) / 4e-3
        np.testing.assert_allclose((gradient * direction).sum(), slope, 0.02, 0.02, err_msg=name)


def _check_ops(backend: Backend) -> None:
    rng = np.random.default_rng(0)
    # Well apart from each other and from the kinks at 0 and 0.25, for the finite differences.
    grid = np.arange(-24, 24) * 0.1 + 0.02
    a, b = rng.permutation(grid).astype(np.float32).reshape(2, 2, 3, 4) / 2 + np.float32(0.015)
    for name, case in _CASES.items():
        _check_op(backend, name, case, [a, b])

    value, da, db = _differentiated(backend, lambda ops, a, b: ops.stop_gradient(a) * b, [a, b])
    assert not da.any(), "stop_gradient lets a gradient through"
    assert db.any()
    value, da, _ = _differentiated(backend, lambda ops, a, b: ops.discounted_sum(a, b) + b, [a, b])
    np.testing.assert_allclose(value - b, [a[0] + b[0] * a[1], a[1]], 1e-5, 1e-5)
    assert not da.any(), "discounted_sum has a gradient"
    _, da, db = _differentiated(backend, lambda ops, a, b: ops.minimum(a, b), [a, a])
    assert da.any() and not db.any(), "at a tie the gradient goes to the first argument"
    assert not _differentiated(backend, lambda ops, a: ops.relu(a), [0 * a])[1].any(), "relu at 0"
    if backend.convolutions:
        pixels = rng.integers(256, size=(2, 3, 4, 5), dtype=np.uint8)
        for hint in (False, True):
            given = backend.tensor(pixels, backend.devices(0, False)[0])
            scaled = backend.array(backend.ops.scale_images(given, 0.5, transposed_next=hint))
            np.testing.assert_array_equal(scaled, pixels * np.float32(0.5), "scale_images")
        shapes = (2, 7, 6, 3), (4, 3, 2, 3), (4,)
        x, w, bias = (rng.standard_normal(shape, np.float32) for shape in shapes)
        for options in ((1, (0, 0, 0, 0)), (2, (1, 2, 0, 1))):
            found = _differentiated(
                backend, lambda ops, *xs, options=options: ops.conv2d(*xs, *options), [x, w, bias]
            )
            np.testing.assert_allclose(found[0], _convolved(x, w, bias, *options), 1e-4, 1e-4)


def check_backend_conformance(name: str) -> None:
    """The backend's ops are right, it matches the NumPy backend, it shards, and it learns."""
    backend: Backend = host.resolve("backend", name)()
    _check_ops(backend)
    mixed = spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2), spaces.Box(-1, 1, (2,))])
    lstm = {"use_lstm": True, "lstm_use_prev_action": True, "lstm_cell_size": 8, "max_seq_len": 5}
    config = {"env": RandomEnv, "env_config": {"action_space": mixed}, "model": lstm, "lr": 1e-3}
    if name != "numpy":
        check_backend_parity(REFERENCE, config, ["numpy", name])
    check_shard_equivalence(REFERENCE, config | {"framework": name}, counts=[3])
    for env in (MatchEnv, PixelEnv)[: 1 + backend.convolutions]:
        check_learning(REFERENCE, {"env": env, "framework": name}, 0.9, 20_000)

"""A policy's greedy step as an ONNX model, from the environment's observation to its action.

The acting step and the distribution run as they are, on `OnnxOps`. The conversions of
`policy.spaces` work on NumPy arrays alone, so each has its counterpart here.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from gymnasium.spaces import Box

import rlcore
from rlcore.api import Array, Policy
from rlcore_deploy.onnx_ops import OnnxOps, Symbol


def policy_model(policy: Policy, masks: bool, rates: bool = False) -> onnx.ModelProto:
    """With `masks`, a policy whose observation holds none gets an optional input for them.

    With `rates`, the model also gives the log-probability of any action.
    """
    ops, spaces, algorithm = OnnxOps(), policy.spaces, policy.algorithm
    own = algorithm.policy or Policy
    for name in ("act", "forward", "compute_actions", "compute_single_action"):
        if getattr(own, name) is not getattr(Policy, name):
            raise rlcore.ConfigError(
                f"{own.__name__}.{name} is Python, which ONNX cannot hold. Write it on `ops` as "
                "the algorithm's `distribution`, or serve the policy with rlcore.load_policy."
            )
    given = [leaf for leaf in spaces.observations.leaves if not leaf.is_derived]
    columns = {x.key: _observation(ops, x, _input(ops, x.key, x.space)) for x in given}
    state = []
    if initial := policy.get_initial_state():
        starts = ops.input("episode_start", np.bool_, ())[:, None]
        for i, first in enumerate(initial):
            fresh = ops.reshape(starts, (-1, *[1] * first.ndim))
            state.append(ops.where(fresh, first, ops.input(f"state_in/{i}", "f", first.shape)))
        if spaces.previous_size:
            columns["previous"] = ops.where(starts, 0.0, _previous(ops, policy))
    if masks and not spaces.observations.has_mask and (size := spaces.actions.num_logits):
        mask = ops.input("action_mask", np.int8, (size,), default=1)
        columns["obs/action_mask"] = ops.to_float(mask)
    spaces.observations.derive(ops, columns)

    tensors = {
        name: ops.symbol(x, name=f"weights/{name}") for name, x in policy.acting_weights().items()
    }
    heads, state = policy.acting_step(ops, tensors, columns, state)
    distribution, exploration = algorithm.distribution(ops, spaces, heads), policy.exploration
    outputs = _actions(ops, spaces.actions, distribution.mode())
    if rates:
        level, rated = exploration.level(policy.timestep), _rated(ops, spaces.actions)
        outputs["action_logp"] = exploration.log_prob(distribution, level, rated)
    model = ops.model(algorithm.name, outputs | {f"state_out/{i}": x for i, x in enumerate(state)})
    model.producer_name, model.producer_version = "rlcore", rlcore.__version__
    model.doc_string = f"{algorithm.name}: {spaces.observation_space} -> {spaces.action_space}"
    onnx.checker.check_model(model, full_check=True)
    return model


def signature(model: onnx.ModelProto) -> Iterator[str]:
    """A line for each input and output."""
    defaults = {x.name for x in model.graph.initializer}
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            tensor = value.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            shape = ", ".join(str(size.dim_param or size.dim_value) for size in tensor.shape.dim)
            note = ", optional" if value.name in defaults else ""
            yield f"{role:<6} {value.name}: {dtype}[{shape}]{note}"


def _name(prefix: str, path: tuple[Any, ...]) -> str:
    return "/".join([prefix, *map(str, path)])


def _input(ops: OnnxOps, name: str, space: Any) -> Symbol:
    return ops.input(name, "f" if space.dtype.kind == "f" else space.dtype, space.shape)


def _flat(ops: OnnxOps, x: Symbol) -> Any:
    return ops.reshape(x, (x.shape[0], -1))


def _one_hot(ops: OnnxOps, x: Symbol, sizes: Array, starts: Array) -> Any:
    options = np.concatenate([np.arange(n) + start for n, start in zip(sizes, starts, strict=True)])
    repeated = _flat(ops, ops.cast(x, np.int64))[:, np.repeat(np.arange(len(sizes)), sizes)]
    return ops.to_float(ops.node("Equal", repeated, options))


def _observation(ops: OnnxOps, leaf: Any, x: Symbol) -> Any:
    if leaf.image:
        return _image(ops, leaf.image, ops.to_float(x))
    return _one_hot(ops, x, *leaf.choices) if leaf.choices else ops.to_float(x)


def _image(ops: OnnxOps, image: Any, x: Any) -> Any:
    axes = "N" + image.layout + "".join(axis for axis in "SC" if axis not in image.layout)
    x = ops.reshape(x, (*x.shape, 1, 1)[:5])
    x = ops.transpose(x, [axes.index(axis) for axis in "NSCHW"])
    if image.gray:
        x = ops.sum(x * image.luma[:, None, None], 2)
    if image.resize is not None:
        x = image.resize[0] @ x @ image.resize[1].T
    if image.dtype == np.uint8 and (image.gray or image.resize is not None):
        x = ops.node("Round", x)
    x = ops.reshape(x, (-1, image.channels, image.height, image.width))
    return x if image.channels_first else ops.transpose(x, (0, 2, 3, 1))


def _reals(codec: Any, where: slice) -> slice:
    """Where a Box leaf lies among the Box values alone."""
    first = codec.size - codec.num_reals
    return slice(where.start - first, where.stop - first)


def _previous(ops: OnnxOps, policy: Policy) -> Any:
    codec, settings, parts = policy.spaces.actions, policy.settings, []
    if settings.model.lstm_use_prev_action:
        given = [_input(ops, _name("prev_action", path), leaf) for path, leaf in codec.nest.leaves]
        for i in sorted(range(len(given)), key=lambda i: codec.slices[i].start):
            leaf, where = codec.nest.leaves[i][1], codec.slices[i]
            x = _flat(ops, ops.to_float(given[i]))
            if where.start < codec.num_choices:
                x = _one_hot(ops, given[i], codec.choice_sizes[where], codec.choice_starts[where])
            elif isinstance(leaf, Box):
                own = _reals(codec, where)
                x = (x - codec.centre[own]) / codec.scale[own]
                x = ops.clip(x, codec.low[own], codec.high[own])
            parts.append(x)
    if settings.model.lstm_use_prev_reward:
        x = ops.input("prev_reward", "f", ())[:, None]
        if bound := settings.clip_rewards:
            x = ops.node("Sign", x) if bound is True else ops.clip(x, -bound, bound)
        parts.append(x)
    return ops.concat(parts)


def _rated(ops: OnnxOps, codec: Any) -> Any:
    """Inputs for actions as the environment takes them, turned into stored ones."""
    parts = {}
    for (path, leaf), where in zip(codec.nest.leaves, codec.slices, strict=True):
        x = _flat(ops, ops.to_float(_input(ops, _name("rated_action", path), leaf)))
        if where.start < codec.num_choices:
            x = x - codec.choice_starts[where]
        elif isinstance(leaf, Box):
            x = (x - codec.centre[_reals(codec, where)]) / codec.scale[_reals(codec, where)]
        parts[where.start] = x
    stored = ops.concat([parts[start] for start in sorted(parts)])
    return ops.cast(ops.reshape(stored, (-1, *codec.shape)), codec.dtype)


def _actions(ops: OnnxOps, codec: Any, stored: Symbol) -> dict[str, Symbol]:
    outputs, stored = {}, _flat(ops, stored)
    for (path, leaf), where in zip(codec.nest.leaves, codec.slices, strict=True):
        x = stored[:, where]
        if where.start < codec.num_choices:
            x = ops.cast(x, np.int64) + codec.choice_starts[where]
        elif isinstance(leaf, Box):
            # Many runtimes lack float64, so it appears only where float32 cannot hold the bounds.
            x = ops.cast(x, np.promote_types(leaf.dtype, np.float32))
            x = x * codec.scale[_reals(codec, where)] + codec.centre[_reals(codec, where)]
            x = x if leaf.dtype.kind == "f" else ops.node("Round", x)
            x = ops.clip(x, leaf.low.ravel(), leaf.high.ravel())
        outputs[_name("action", path)] = ops.cast(ops.reshape(x, (-1, *leaf.shape)), leaf.dtype)
    return outputs

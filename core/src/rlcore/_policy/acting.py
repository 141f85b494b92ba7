"""The policy that acts: on workers, in evaluation, and once loaded."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import cloudpickle
import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.nests import map_tensors
from rlcore._base.types import Array, Columns, Weights
from rlcore._data.fragments import as_floats, unpack
from rlcore._data.numpy_ops import numpy_ops
from rlcore._data.space_nests import MisfitError
from rlcore._policy.architecture import Architecture
from rlcore._policy.filters import OFFSET
from rlcore._policy.network import Outputs
from rlcore._settings.schedule import Clock
from rlcore.interfaces.exploration import ExplorationContext
from rlcore.interfaces.policy import Choice, Policy

_ROWS_IN_CACHE = 512


@cache
def _mixed(own: type | None, built_in: type) -> Any:
    return built_in if own is None else type(own.__name__, (own, built_in), {})


class ActingPolicy(Policy):
    """It runs in plain NumPy, and for convolved images and custom models through the backend."""

    env: Any = None
    """The `EnvFactory` that makes its environments, if the run has one and it was resolved."""

    def __new__(cls, architecture: Architecture, *_: Any, **__: Any) -> Any:
        """The algorithm's `policy` is mixed in."""
        return object.__new__(_mixed(architecture.algorithm.policy, cls))

    def __init__(
        self,
        architecture: Architecture,
        context: ExplorationContext,
        seed: int | None,
        clock: Clock,
        device: Any = None,
    ) -> None:
        self.algorithm, self.clock = architecture.algorithm, clock
        self.exploration = architecture.spec.build_exploration(context)
        self.acting_rng = np.random.default_rng(seed)
        self._device = device
        if architecture.needs_framework and device is None:
            self._device = architecture.backend.devices(0, False)[0]
        self.architecture, self.spaces = architecture, architecture.spaces
        self.settings, self.acting_step = architecture.settings, architecture.step
        self.observation_space, self.action_space = architecture.spaces.pair
        self._weights: Weights = {}
        self._forget_calls()

    def _forget_calls(self) -> None:
        self._lock = threading.Lock()  # A user's model is not ours to call from two threads.
        self._tensors: dict[str, Any] | None = None
        self._calls: dict[Any, Callable[..., Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Through cloudpickle, which takes the lambdas of an algorithm or an environment."""
        left_out = "_lock", "_tensors", "_calls", "addons", "compute"
        state = {k: x for k, x in vars(self).items() if k not in left_out}
        return _unpickled, (cloudpickle.dumps((type(self), state)),)

    @property
    def timestep(self) -> int:
        return self.clock.timestep

    @timestep.setter
    def timestep(self, value: int) -> None:
        self.clock.timestep = value

    @property
    def config(self) -> dict[str, Any]:
        return self.architecture.settings.to_dict()

    @property
    def value_scale(self) -> float:
        return self.architecture.filters.scale(self.snapshot())

    @property
    def value_offset(self) -> float:
        return float(self.snapshot().get(OFFSET, 0.0))

    @value_offset.setter
    def value_offset(self, value: float) -> None:
        self.set_weights(self.snapshot() | {OFFSET: np.array(value)})

    def reported(self, heads: Mapping[str, Array]) -> tuple[Columns, Mapping[str, Array]]:
        """The heads with their values in the user's units, and the extras that they give."""
        scaled = self.architecture.filters.value_heads
        scale, offset = self.value_scale, self.value_offset
        heads = Outputs({k: x * scale + offset if k in scaled else x for k, x in heads.items()})
        return heads, self.algorithm.extras(numpy_ops, self.spaces, heads)

    def get_initial_state(self) -> list[Array]:
        return [x.copy() for x in self.architecture.initial_state]

    def get_weights(self) -> Weights:
        return {name: value.copy() for name, value in self.snapshot().items()}

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        self.adopt(self.architecture.checked(weights))

    def acting_weights(self) -> Weights:
        return self.architecture.for_device(self.snapshot())

    def on_backend(self) -> tuple[Any, Any, Any]:
        backend, gpus = self.architecture.backend, int(self.settings.worker_gpus > 0)
        device = self._device or (backend.devices(gpus, False) or backend.devices(0, False))[0]
        return backend, self.architecture.ops(device), device

    def snapshot(self) -> Weights:
        """The weights, not copied. Nobody may change them."""
        return self._weights

    def adopt(self, weights: Weights) -> None:
        """Take a `snapshot` as it is."""
        self._weights, self._tensors = weights, None

    def frozen(self, weights: Weights, timestep: int) -> Policy:
        place = self.exploration.context
        other = ActingPolicy(self.architecture, place, 0, Clock(timestep), self._device)
        other.acting_rng, other._calls, other._lock = self.acting_rng, self._calls, self._lock
        other.adopt(weights)
        return other

    def _network(self, key: Any, fn: Callable[..., Any], *inputs: Any) -> Any:
        """Call `fn(ops, weights, *inputs)`, with NumPy arrays going in and coming out."""
        architecture, tensors = self.architecture, self._tensors
        if tensors is None:
            tensors = self.acting_weights()
            if architecture.needs_framework:
                tensors = self._upload(tensors)
            self._tensors = tensors
        if not architecture.needs_framework:
            return fn(numpy_ops, tensors, *inputs)
        backend = architecture.backend
        with self._lock, backend.on(self._device):
            if key not in self._calls:
                bound = partial(fn, architecture.ops(self._device))
                self._calls[key] = architecture.compiled(bound, small=False)
            return map_tensors(backend.array, self._calls[key](tensors, *self._upload(inputs)))

    def _upload(self, arrays: Any) -> Any:
        return map_tensors(partial(self.architecture.backend.tensor, device=self._device), arrays)

    def forward(
        self, columns: Columns, state: Sequence[Array], critics: bool
    ) -> tuple[Columns, list[Array]]:
        """The acting network's heads and next state, for one row [N, ...] of columns."""
        step = partial(self.acting_step, critics=critics)
        outputs, after = self._network(critics, step, columns, list(state))
        return outputs, after

    @property
    def has_separate_critics(self) -> bool:
        """Whether `critics` can be called: they need neither the actor's layers nor a memory."""
        network = self.architecture.networks[self.architecture.acting]
        return len(network.towers) > 1 and not (
            network.initial_state or self.architecture.needs_framework
        )

    def critics(self, columns: Columns) -> Columns:
        """The critic heads for any number of rows [N, ...]."""
        count = len(next(iter(columns.values())))
        parts = [
            self._network(
                "critics",
                self.architecture.critics,
                {k: x[i : i + _ROWS_IN_CACHE] for k, x in columns.items()},
            )
            for i in range(0, count, _ROWS_IN_CACHE)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def noisy(self, columns: Columns) -> Columns:
        """One row [N, ...] of columns, as the network is given it to explore."""
        lead = next(iter(columns.values())).shape[:1]
        return self.architecture.with_noise(columns, lead, self.acting_rng)

    def act(
        self, columns: Columns, state: Sequence[Array], explore: bool | None, extras: bool
    ) -> Choice:
        explore = self.explores if explore is None else explore
        outputs, after = self.forward(self.noisy(columns) if explore else columns, state, extras)
        distribution = self.algorithm.distribution(numpy_ops, self.spaces, outputs)
        if explore:
            actions, logp = self.exploration.act(distribution, self.timestep, self.acting_rng)
        else:
            actions = distribution.mode()
            logp = np.zeros(len(actions), np.float32)
        fetched = self.reported(outputs)[1] if extras else {}
        return Choice(actions, logp, after, fetched)

    def evaluate_batch(self, columns: Mapping[str, Array]) -> Columns:
        def run(ops: Any, weights: Any, batch: Any) -> Columns:
            return dict(self.architecture.run(ops, weights, self.architecture.acting, batch))

        outputs = Outputs(self._network("run", run, as_floats(unpack(columns))))
        heads, extras = self.reported(outputs)
        found = {**heads, **extras}
        if "actions" in columns:
            acted = outputs.rows(slice(len(columns["actions"])))
            distribution = self.algorithm.distribution(numpy_ops, self.spaces, acted)
            found["action_logp"] = distribution.log_prob(columns["actions"])
        return found

    def compute_actions(
        self,
        obs: Any,
        state: Sequence[Any] | None = None,
        prev_action: Any = None,
        prev_reward: Any = None,
        explore: bool | None = None,
        full_fetch: bool = False,
        action_mask: Any = None,
    ) -> Any:
        full = full_fetch or state is not None
        given = obs, state, prev_action, prev_reward, action_mask
        actions, *rest = self._compute(*given, explore=explore, full=full)
        nest = self.spaces.actions.nest.build(actions)
        return (nest, *rest) if full else nest

    def compute_single_action(
        self,
        obs: Any,
        state: Sequence[Any] | None = None,
        prev_action: Any = None,
        prev_reward: Any = None,
        explore: bool | None = None,
        full_fetch: bool = False,
        action_mask: Any = None,
    ) -> Any:
        full = full_fetch or state is not None
        actions, after, extra = self._compute(
            [obs],
            None if state is None else [[part] for part in state],
            None if prev_action is None else [prev_action],
            None if prev_reward is None else [prev_reward],
            None if action_mask is None else [action_mask],
            explore=explore,
            full=full,
        )
        action = self.spaces.actions.nest.build_each(actions)[0]
        if not full:
            return action
        scalars = {key: float(x[0]) if x.ndim == 1 else x[0] for key, x in extra.items()}
        return action, [part[0] for part in after], scalars

    def compute_log_likelihoods(
        self,
        actions: Any,
        obs: Any,
        state: Sequence[Any] | None = None,
        prev_action: Any = None,
        prev_reward: Any = None,
        action_mask: Any = None,
    ) -> Array:
        inputs = self._inputs(obs, state, prev_action, prev_reward, action_mask)
        heads, exploration = Outputs(self.forward(*inputs, False)[0]), self.exploration
        shape = len(next(iter(heads.values()))), *self.spaces.actions.shape
        try:
            _numbers(stored := self.spaces.actions.encode(actions), shape, "actions")
        except MisfitError as error:
            raise ConfigError(f"The policy cannot rate these actions: {error}.") from None
        rated = self.algorithm.distribution(numpy_ops, self.spaces, heads)
        with np.errstate(divide="ignore"):
            return np.asarray(exploration.log_prob(rated, exploration.level(self.timestep), stored))

    def _compute(self, *given: Any, explore: Any, full: bool) -> tuple[list[Array], Any, Columns]:
        step = self.act(*self._inputs(*given, full=full), explore, full)
        extra = {"action_logp": step.logp, **step.extras}
        return self.spaces.actions.decode(step.actions), step.state, extra

    def _inputs(self, *given: Any, full: bool = False) -> tuple[Columns, list[Array]]:
        spaces, (obs, state, action, reward, masks) = self.spaces, given
        try:
            leaves = spaces.observations.nest.from_any(obs)
            count = len(leaves[0])
            if masks is not None:
                if not hasattr(masks, "__len__") or len(masks) != count:
                    raise MisfitError(f"action_mask must hold {count} masks, one an observation")
                masks = spaces.masks(masks)
            columns = spaces.observations.convert(leaves, None, masks)
            if spaces.previous_size:
                if action is not None:
                    action = spaces.actions.encode(action)
                    _numbers(action, (count, *spaces.actions.shape), "prev_action")
                if reward is not None:
                    reward = _numbers(reward, (count,), "prev_reward")
                columns["previous"] = spaces.previous(count, action, reward)
            return columns, self._batched_state(state, count, full)
        except MisfitError as error:
            raise ConfigError(f"The policy cannot take this input: {error}.") from None

    def _batched_state(self, state: Any, count: int, returned: bool) -> list[Array]:
        initial = self.get_initial_state()
        if state is None:
            if initial and not returned:
                raise ConfigError(
                    "This policy has memory. Pass `state`, starting from get_initial_state(), and "
                    "then the state that each call returns."
                )
            return [np.stack([x] * count) for x in initial]
        if len(state) != len(initial):
            raise MisfitError(
                f"state has {len(state)} parts, and get_initial_state() {len(initial)}"
            )
        pairs = zip(state, initial, strict=True)
        return [_numbers(part, (count, *x.shape), "each part of state") for part, x in pairs]


def _unpickled(data: bytes) -> ActingPolicy:
    kind, state = cloudpickle.loads(data)
    policy: ActingPolicy = object.__new__(kind)
    vars(policy).update(state)
    policy._forget_calls()
    return policy


def _numbers(values: Any, shape: tuple[int, ...], name: str) -> Array:
    with suppress(ValueError, TypeError):
        array = np.asarray(values, np.float32)
        if array.shape == shape and np.isfinite(array).all():
            return array
    raise MisfitError(f"{name} must be finite numbers of shape {shape[1:]} for each observation")

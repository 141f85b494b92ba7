"""A policy turns observations into actions. Its trainable form also learns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlcore._base.errors import ConfigError
from rlcore._base.types import Array, Columns, Tensor, Weights
from rlcore._data.numpy_ops import numpy_ops
from rlcore._data.ops import Ops
from rlcore._data.spaces import Spaces
from rlcore.interfaces.backend import Backend
from rlcore.interfaces.exploration import Exploration

DEFAULT_POLICY_ID = "default_policy"
"""The id of a run's policy where it has only one."""


def pick_policy(ids: Collection[str], asked: str | None, trained: Collection[str] = ()) -> str:
    """The id that a caller means. Where there is one policy, or one is trained, it needs none."""
    for only in (ids, trained):
        if asked in (None, DEFAULT_POLICY_ID) and asked not in ids and len(only) == 1:
            return next(iter(only))
    if asked is None or asked not in ids:
        known = ", ".join(map(repr, ids))
        if asked in (None, DEFAULT_POLICY_ID):
            raise ConfigError(f"There are several policies: {known}. Give policy_id, or --policy.")
        raise ConfigError(f"There is no policy {asked!r}, only {known}.")
    return asked


class Choice(NamedTuple):
    """A policy's answer to one row of inputs."""

    actions: Array
    """As fragments hold them. `spaces.actions.decode` gives the environment's."""
    logp: Array
    state: list[Array]
    extras: Mapping[str, Array]


class Policy(ABC):
    """Acts, and holds its weights as named NumPy arrays."""

    algorithm: Any
    settings: Any
    addons: Mapping[str, Any] = {}
    """While it is trained, its `AddOn`s by name."""
    spaces: Spaces
    exploration: Exploration
    explores: bool = True
    """What it does where a caller does not say."""
    timestep: int
    """The run's `timesteps_total`, which all its policies' schedules and exploration follow."""
    value_offset: float = 0.0
    """The return that 0 in a value head stands for. Once set, it is kept among the weights."""
    acting_step: Callable[..., tuple[dict[str, Tensor], list[Tensor]]]
    """The pure form of `forward`, on any `Ops`: `(ops, weights, columns, state, critics)`."""

    def compute(self, fn: Callable[..., Any], arrays: Columns, **constants: Any) -> Any:
        """`fn(ops=ops, **arrays, **constants)` as NumPy arrays, for a `postprocess`.

        A source that samples on the backend puts a compiled form in this method's place.
        """
        return fn(ops=numpy_ops, **arrays, **constants)

    def on_backend(self) -> tuple[Backend, Ops, Any]:
        """The backend, its ops and the device, for a source that runs `acting_step` there."""
        raise NotImplementedError

    @property
    def value_scale(self) -> float:
        """The return, in the user's units, that 1 more in a value head stands for."""
        return 1.0

    @abstractmethod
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
        """`compute_single_action` for a batch: a sequence of observations, or a nest of arrays.

        `action_mask` is a sequence with one mask for each.
        """

    @abstractmethod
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
        """Take an observation as the environment gives it; return an action that it takes.

        With a `state` or `full_fetch`, return `(action, state, extra)`. `action_mask` is the mask
        that the environment gave in its info or from `action_masks()`.
        """

    def compute_action(self, *args: Any, **kwargs: Any) -> Any:
        """Another name for `compute_single_action`."""
        return self.compute_single_action(*args, **kwargs)

    def compute_log_likelihoods(self, actions: Any, obs: Any, *args: Any, **kwargs: Any) -> Array:
        """The `action_logp` of any `actions` when exploring. The rest is as `compute_actions`'s."""
        raise NotImplementedError

    def act(
        self, columns: Columns, state: Sequence[Array], explore: bool | None, extras: bool
    ) -> Choice:
        """Choose for one row [N, ...] of a fragment's input columns, as a source needs to.

        With `explore` None it explores in training, and in evaluation as that was asked to.
        """
        raise NotImplementedError

    def acting_weights(self) -> Weights:
        """The weights and the filters' constants that `acting_step` reads. Do not change them."""
        raise NotImplementedError

    def frozen(self, weights: Weights, timestep: int) -> "Policy":
        """A policy that acts as this one did with other weights, and explores as it did then."""
        raise NotImplementedError

    @abstractmethod
    def forward(
        self, columns: Columns, state: Sequence[Array], critics: bool
    ) -> tuple[Columns, list[Array]]:
        """The acting network's heads and next state, for one row [N, ...] of its inputs."""

    @abstractmethod
    def evaluate_batch(self, columns: Mapping[str, Array]) -> Columns:
        """Run the acting network over a fragment, as the learner would.

        Return its heads and the algorithm's extras for every observation row, and `action_logp`
        for every action row.
        """

    @abstractmethod
    def get_initial_state(self) -> list[Array]:
        """The memory at an episode's start. It is empty for a feed-forward network."""

    @abstractmethod
    def get_weights(self) -> Weights:
        """A copy of all parameters, buffers and filters' statistics."""

    @abstractmethod
    def set_weights(self, weights: Mapping[str, Array]) -> None:
        """Take what `get_weights` gave. Wrong names or shapes are refused."""


class Learned(NamedTuple):
    """What a pass over one batch measured."""

    metrics: dict[str, float]
    per_sample: Columns
    """[T, B] values that the losses returned, such as TD errors."""
    steps: int
    """The batch's valid steps."""


class StagedBatch(NamedTuple):
    """A batch that waits on the learner's devices, one shard a device."""

    shards: list[dict[str, Any]]
    steps: int
    sample: dict[str, Any]
    """Some of its observations, when a model has running statistics to refresh."""


class TrainablePolicy(Policy):
    """A policy with the algorithm's objectives and update rules."""

    rng: np.random.Generator
    """The learner's random stream, which checkpoints keep. Optimizers draw from it too."""
    num_updates: int
    num_steps_trained: int
    num_target_updates: int
    algorithm_state: dict[str, float]
    """Numbers that checkpoints keep and losses get as coefficients, over settings of that name."""
    update_step: Any
    """The `Update` that it learns with."""

    @abstractmethod
    def stage(self, batch: Mapping[str, Array]) -> StagedBatch:
        """Start uploading a batch, for a later `learn_on_batch`."""

    @abstractmethod
    def learn_on_batch(self, batch: Mapping[str, Array] | StagedBatch) -> Learned:
        """Take one step on each objective in turn."""

    def learn_on_batches(self, batches: Iterable[Mapping[str, Array]]) -> list[Learned]:
        """`learn_on_batch` on each in turn, which a backend may run as one loop.

        Batches are taken ahead of their turn, so none may depend on an earlier one's update.
        """
        return [self.learn_on_batch(batch) for batch in batches]

    def begin_updates(self, count: int) -> tuple[dict[str, Tensor], Array]:
        """The state for `update_step`, and a row of numbers for each of the next updates."""
        raise NotImplementedError

    def end_updates(
        self, changed: Mapping[str, Tensor], metrics: Iterable[Array], steps: Iterable[int]
    ) -> list[Learned]:
        """Keep what those updates made of the state, given each one's metrics and valid steps.

        If any metric is NaN or infinite, none of them is kept.
        """
        raise NotImplementedError

    @abstractmethod
    def compute_gradients(self, batch: Mapping[str, Array]) -> tuple[Weights, Learned]:
        """Return unclipped gradients, named `<objective>/<weight>`, and change nothing."""

    @abstractmethod
    def apply_gradients(
        self, gradients: Mapping[str, Array], learned: Learned | None = None
    ) -> None:
        """Clip and apply what `compute_gradients` gave. `learned` goes into the results."""

    @abstractmethod
    def update_target(self, steps: int | None = None) -> None:
        """Update the target networks: all now, or those whose period is up at count `steps`."""

    def reset_targets(self) -> None:
        """Make every target network and its network equal. What `get_weights` gives stays."""
        raise NotImplementedError

    @property
    @abstractmethod
    def cur_lr(self) -> float:
        """The learning rate at this timestep."""

"""A backend lends a framework's tensors, gradients and devices. It knows no algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

from rlcore._base.errors import ConfigError
from rlcore._base.types import Array, Tensor, Weights
from rlcore._data.ops import Ops


class CustomModel(ABC):
    """A user's model as a pure function of its weights."""

    parameters: Weights
    """The first values of what is trained."""
    buffers: Weights
    """The first values of what is not: frozen parameters and running statistics."""
    initial_state: list[Array] | None
    """Its memory for one sequence, without a batch axis. None if it has no memory."""
    has_statistics: bool
    """Whether `refresh` has anything to do."""

    @abstractmethod
    def apply(
        self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]
    ) -> tuple[Any, Sequence[Tensor]]:
        """Return the result for a batch and the next state, with dropout off."""

    @abstractmethod
    def refresh(
        self, weights: Mapping[str, Tensor], obs: Any, state: Sequence[Tensor]
    ) -> Mapping[str, Tensor]:
        """Return the buffers that change when batch normalisation sees this batch."""


class Backend(ABC):
    """Built without arguments. The core never changes a tensor in place."""

    name: ClassVar[str]
    ops: Ops
    convolutions: ClassVar[bool] = True
    """Whether `ops.conv2d` works."""
    compiles_exactly: ClassVar[bool] = False
    """Whether a compiled function gives the very bits of the plain one."""

    @abstractmethod
    def devices(self, num_gpus: int, fake: bool) -> Sequence[Any]:
        """One device a replica: the CPU for 0, and the CPU `num_gpus` times when `fake`.

        It may return fewer when GPUs are missing, which the core reports. A run that needs GPUs
        asks for them before it makes any tensor.
        """

    @abstractmethod
    def tensor(self, array: Array, device: Any) -> Tensor:
        """Put an array on a device. The two may share memory."""

    @abstractmethod
    def array(self, tensor: Tensor) -> Array:
        """Fetch a tensor. The two may share memory."""

    @abstractmethod
    def gradients(
        self, fn: Callable[[Sequence[Tensor]], tuple[Tensor, Any]], parameters: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Any]:
        """Differentiate `fn(parameters) -> (scalar, aux)`; return the gradients and `aux`.

        An unused parameter gets zeros. `aux` is a nest of tensors whose gradient is stopped.
        """

    def compile(self, fn: Callable[..., Any], *, small: bool) -> Callable[..., Any]:
        """Make a pure function of nests of tensors fast.

        `small` says that it holds no convolved image and no custom model, so that the cost of
        each call outweighs the arithmetic.
        """
        return fn

    def compile_loop(self, fn: Callable[..., Any]) -> Callable[..., Any] | None:
        """Make a round of small updates on the CPU one call. With None, each is a call of its own.

        `fn(state, inputs)` returns the entries of the dict `state` that it changes, and a nest of
        outputs. The loop is given the first `state`, and the inputs as NumPy arrays, stacked along
        a new first axis. It returns the last entries, and the outputs stacked as the inputs were.
        """
        return None

    def use_bfloat16(self, device: Any) -> bool:
        """Make this backend's `ops` take their products in bfloat16, if `device` has it."""
        return False

    def arrays(self, tensors: Sequence[Tensor]) -> list[Array]:
        """Fetch all that an update measured, which a GPU should do in one copy."""
        return [self.array(tensor) for tensor in tensors]

    def stage(self, columns: Mapping[str, Array], device: Any) -> dict[str, Tensor]:
        """Put a batch on a device. The upload may overlap the work that follows."""
        return {name: self.tensor(column, device) for name, column in columns.items()}

    def move(self, tensor: Tensor, device: Any) -> Tensor:
        """Copy a tensor to another replica's device. It is called inside compiled functions."""
        return tensor

    def on(self, device: Any) -> AbstractContextManager[object]:
        """The context in which one replica computes."""
        return nullcontext()

    changes_threads: ClassVar[bool] = False
    """Says that `set_threads` may be called again at any time, as cores become busy or free."""

    def set_threads(self, count: int) -> None:  # noqa: B027
        """Limit the framework's compute threads. It is called before any tensor is made."""

    def wrap_model(self, build: Callable[..., Any], seed: int, obs: Any) -> CustomModel:
        """Build a user's model from `seed`. Refuse one of another framework.

        `obs` is a batch of observations on the CPU, for layers that are built by their first call.
        `build` passes its keywords on to a model that names them.
        """
        raise ConfigError(
            f"The {self.name} backend cannot run a custom model. Set framework to the one that "
            "the model is written in: torch (pip install ./plugins/rl-torch), tf (pip install "
            "'./plugins/rl-tf[tensorflow]') or jax (pip install './plugins/rl-jax[flax]')."
        )

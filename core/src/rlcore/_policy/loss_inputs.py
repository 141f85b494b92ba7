"""What a loss is given: the networks and the batch."""

from collections.abc import Mapping

from rlcore._base.errors import ConfigError, suggest
from rlcore._base.types import Tensor
from rlcore._data.distributions import Distribution
from rlcore._data.ops import Ops
from rlcore._policy.architecture import Architecture
from rlcore._policy.network import NOISE_KEY, READ_KEY, Outputs
from rlcore._policy.reward_filter import SCALE
from rlcore._policy.windows import BURNS, Unrolled

SHARE = "share"
"""The column that holds `valid` divided by the whole batch's count of valid steps."""
_MOST_SCALED = 1e5
"""Replay may hold an outlier that was the first reward of all, and so passed for usual."""


class Batch(dict[str, Tensor]):
    """One device's columns [T, B, ...] of a batch. Flags such as `valid` are float32."""

    def __init__(self, ops: Ops, columns: Mapping[str, Tensor]) -> None:
        super().__init__(columns)
        self._ops = ops

    def __missing__(self, key: str) -> Tensor:
        raise ConfigError(f"The batch has no column {key!r}, only {', '.join(self)}.")

    def mean(self, x: Tensor) -> Tensor:
        """This device's part of the mean of `x` ([T, B] or a scalar) over all valid steps."""
        if tuple(x.shape) not in ((), tuple(self[SHARE].shape)):
            raise ConfigError(
                f"batch.mean takes {tuple(self[SHARE].shape)} values, not {tuple(x.shape)}. Give "
                "it one for each step: leave out a head's last row with [:-1], and sum any "
                "further axis."
            )
        return self._ops.sum_of_products(x, self[SHARE])


class Coefficients(dict[str, Tensor]):
    """The settings that the algorithm lists as `coefficients`, and its state."""

    def __missing__(self, key: str) -> Tensor:
        raise KeyError(
            f"The loss has no coefficient {key!r}, only {', '.join(self) or 'none'}. List the "
            "setting under the Algorithm's `coefficients`."
        )


class Networks:
    """The algorithm's networks and scalars. Gradients reach only what the objective trains."""

    def __init__(
        self,
        ops: Ops,
        architecture: Architecture,
        weights: Mapping[str, Tensor],
        constants: Mapping[str, Tensor],
        targets: Mapping[str, Mapping[str, Tensor]],
    ) -> None:
        self.spaces, self._has_scaled = architecture.spaces, False
        self._ops, self._architecture = ops, architecture
        self._weights, self._constants, self._targets = weights, constants, targets
        self._unrolled: dict[tuple[str, bool], tuple[object, Unrolled]] = {}

    def run(
        self,
        name: str,
        batch: Mapping[str, Tensor],
        rows: slice | None = None,
        *,
        actions: Tensor | None = None,
        read: Tensor | None = None,
        target: bool = False,
        frozen: bool = False,
        noisy: bool = False,
    ) -> Outputs:
        """A network's heads [R, B, ...], for all observation rows or for `rows`.

        `target` uses its target copy. `frozen` uses its own weights as constants, which spares
        the backward pass. A network that `takes_actions` needs `actions` [R, B, size]. `noisy`
        turns on its heads' noise, which the batch holds for each step: so R must be T. `read`
        [R, B, size] takes the place of the heads that it `reads`, joined in their order.
        """
        known = self._targets if target else self._architecture.networks
        if name not in known:
            kind = "target network" if target else "network"
            field = "targets" if target else "networks"
            hint = suggest(name, known) or f" Add it to its `{field}`."
            raise ConfigError(f"The algorithm has no {kind} {name!r}.{hint}")
        ops, architecture = self._ops, self._architecture
        network = architecture.networks[name]
        if network.spec.takes_actions != (actions is not None):
            needs = "needs" if network.spec.takes_actions else "takes no"
            raise ConfigError(f"The network {name!r} {needs} `actions`.")
        given = {} if actions is None else {"actions": actions}
        if read is not None:
            if read.shape[-1] != network.read_size:
                raise ConfigError(
                    f"The network {name!r} reads {network.read_size} values, not {read.shape[-1]}."
                )
            given[READ_KEY] = read
        if noisy and network.noise_size:
            given[NOISE_KEY] = batch[NOISE_KEY]
        constants = dict(self._constants)
        for lagging in self._targets.values() if target else ():
            constants |= lagging  # All of them, for it may read another network.
        live = constants if target else self._weights
        weights = constants if frozen else live
        if not (network.initial_state and BURNS in batch):
            return architecture.run(ops, weights, name, batch, rows, given)
        if self._unrolled.get((name, target), [None])[0] is not batch:
            unrolled = Unrolled(ops, architecture, name, batch, live, constants)
            self._unrolled[name, target] = batch, unrolled
        return self._unrolled[name, target][1].heads(weights, rows, given, frozen)

    def distribution(self, outputs: Mapping[str, Tensor]) -> Distribution:
        """The algorithm's action distribution for the acting network's outputs."""
        algorithm = self._architecture.algorithm
        return algorithm.distribution(self._ops, self.spaces, outputs)

    def scaled(self, x: Tensor) -> Tensor:
        """Rewards or returns in the user's units, on the scale of the value heads."""
        self._has_scaled = True
        if SCALE not in self._constants:
            return x
        return self._ops.clip(x / self._constants[SCALE], -_MOST_SCALED, _MOST_SCALED)

    def unscaled(self, x: Tensor) -> Tensor:
        """Values in the user's units, for a metric."""
        return x * self._constants[SCALE] if SCALE in self._constants else x

    def scalar(self, name: str) -> Tensor:
        return self._weights[name]

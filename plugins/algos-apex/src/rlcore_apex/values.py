"""Other forms for the network to learn returns in: compressed, or as a distribution over atoms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcore.api import Array, Ops, Tensor, numpy_ops

_SLOPE = 1e-3
_SCALED_REACH, _UNSCALED_REACH = 15.0, 10.0
"""How far from 0 the atoms lie by default. The first is three typical returns."""
LARGEST_REWARD = 10.0
"""Once scaled. A return beyond the last atom would count for less than it is."""


def compressed(ops: Ops, x: Tensor) -> Tensor:
    """Value rescaling (Pohlen et al. 2018): sign(x) (sqrt(|x| + 1) - 1) + 0.001 x."""
    return x / (ops.sqrt(ops.abs(x) + 1.0) + 1.0) + _SLOPE * x


def slope_of_compressed(ops: Ops, x: Tensor) -> Tensor:
    return 0.5 / ops.sqrt(ops.abs(x) + 1.0) + _SLOPE


def expanded(ops: Ops, y: Tensor) -> Tensor:
    """The inverse of `compressed`, in a form that takes no difference of near-equal numbers."""
    size, b = ops.abs(y), 1.0 + 2.0 * _SLOPE
    # u = sqrt(|x| + 1) - 1 solves _SLOPE u u + b u = |y|, and |x| = u (u + 2).
    share = 2.0 / (b + ops.sqrt(b * b + 4.0 * _SLOPE * size))
    return y * share * (size * share + 2.0)


def projected(ops: Ops, places: Tensor, masses: Tensor, atoms: Array) -> Tensor:
    """Share each mass [..., K] between the two evenly spaced atoms around its place."""
    low, gap = float(atoms[0]), float(atoms[1] - atoms[0])
    at = ops.clip((places - low) * (1 / gap), 0.0, len(atoms) - 1.0)
    # Going by the mass that lands below each atom takes the fewest passes over [..., K, K].
    indices = ops.constant(np.arange(len(atoms) + 1, dtype=np.float32), at)
    below = ops.sum(ops.clip(indices - at[..., None], 0.0, 1.0) * masses[..., None], -2)
    return below[..., 1:] - below[..., :-1]


@dataclass(frozen=True)
class Form:
    """What the heads hold. `finish` turns them into action values, so all else can ignore it."""

    compresses: bool
    atoms: Array | None
    """Evenly spaced, in the heads' own units."""

    @classmethod
    def of(cls, settings: Any) -> "Form":
        if settings.num_atoms == 1:
            return cls(settings.use_h_function, None)
        reach = _SCALED_REACH if settings.reward_filter == "auto" else _UNSCALED_REACH
        ends = np.array(settings.support or (-reach, reach))
        ends = compressed(numpy_ops, ends) if settings.use_h_function else ends
        atoms = np.linspace(ends[0], ends[1], settings.num_atoms, dtype=np.float32)
        return cls(settings.use_h_function, atoms)

    @property
    def is_plain(self) -> bool:
        return self.atoms is None and not self.compresses

    def stored(self, ops: Ops, values: Tensor) -> Tensor:
        return compressed(ops, values) if self.compresses else values

    def returns(self, like: Tensor, ops: Ops) -> Tensor:
        """What each atom stands for."""
        assert self.atoms is not None
        return ops.constant(
            expanded(numpy_ops, self.atoms) if self.compresses else self.atoms, like
        )

    def finish(self, ops: Ops, heads: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """`advantages` are the action values [N, A], and `learned` is what the loss fits."""
        x, width = heads["raw_advantages"], 1 if self.atoms is None else len(self.atoms)
        count = x.shape[-1] // width
        x = ops.reshape(x, (-1, count, width))
        if "raw_value" in heads:
            x = x + (heads["raw_value"] - ops.sum(x, 1) * (1 / count))[:, None]
        if self.atoms is None:
            return {"learned": x, "advantages": expanded(ops, ops.reshape(x, (-1, count)))}
        x = ops.log_softmax(x)
        return {"learned": x, "advantages": ops.sum(ops.exp(x) * self.returns(x, ops), -1)}

"""Distributions over actions. Their parameters have any leading axes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rlcore._base.types import Array, Tensor
from rlcore._data.ops import Ops

MASKED = -1e9
"""The logit of a forbidden action. It is finite, so that 0 * log 0 stays 0."""
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(ABC):
    """`log_prob`, `entropy` and `kl` give one number for each leading index."""

    def __init__(self, ops: Ops) -> None:
        self.ops = ops

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Array:
        """Draw actions. Only acting calls this, so the parameters are NumPy arrays."""

    @abstractmethod
    def mode(self) -> Tensor:
        """The greedy actions."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor: ...

    def entropy(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no entropy in closed form.")

    def kl(self, other: Any) -> Tensor:
        """KL(self || other), for another distribution of the same kind."""
        raise NotImplementedError(f"{type(self).__name__} has no KL divergence in closed form.")


class Categorical(Distribution):
    """One of n choices. Where `mask` is 0 the choice is impossible."""

    def __init__(self, ops: Ops, logits: Tensor, mask: Tensor | None = None) -> None:
        self.ops, self.mask = ops, mask
        self.logits = logits if mask is None else ops.where(mask > 0, logits, MASKED)

    @cached_property
    def log_probs(self) -> Tensor:
        return self.ops.log_softmax(self.logits)

    def sample(self, rng: np.random.Generator) -> Array:
        actions: Array = (self.logits + rng.gumbel(size=self.logits.shape)).argmax(axis=-1)
        return actions

    def mode(self) -> Tensor:
        return self.ops.argmax(self.logits)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.ops.gather(self.log_probs, actions)

    def entropy(self) -> Tensor:
        return -self.ops.sum(self.ops.exp(self.log_probs) * self.log_probs, -1)

    def kl(self, other: "Categorical") -> Tensor:
        return self.ops.sum(self.ops.exp(self.log_probs) * (self.log_probs - other.log_probs), -1)


class Bernoulli(Distribution):
    """Independent bits."""

    def __init__(self, ops: Ops, logits: Tensor) -> None:
        self.ops, self.logits = ops, logits

    def sample(self, rng: np.random.Generator) -> Array:
        bits: Array = (self.logits > rng.logistic(size=self.logits.shape)).astype(np.float32)
        return bits

    def mode(self) -> Tensor:
        return self.ops.to_float(self.logits > 0)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.ops.sum(actions * self.logits - self.ops.softplus(self.logits), -1)

    def entropy(self) -> Tensor:
        # log_prob is linear in the bits, so its expectation is its value at their means.
        return -self.log_prob(self.ops.sigmoid(self.logits))

    def kl(self, other: "Bernoulli") -> Tensor:
        means = self.ops.sigmoid(self.logits)
        return self.log_prob(means) - other.log_prob(means)


class Gaussian(Distribution):
    """Independent normal values. `log_std` is held within [-20, 10]."""

    def __init__(self, ops: Ops, mean: Tensor, log_std: Tensor) -> None:
        self.ops, self.mean = ops, mean
        self.log_std = ops.clip(log_std, -20.0, 10.0)
        self.std = ops.exp(self.log_std)

    def sample(self, rng: np.random.Generator) -> Array:
        actions: Array = self.mean + self.std * rng.standard_normal(self.mean.shape, np.float32)
        return actions

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, actions: Tensor) -> Tensor:
        z = (actions - self.mean) / self.std
        return self.ops.sum(-0.5 * (z * z) - self.log_std - _HALF_LOG_2PI, -1)

    def entropy(self) -> Tensor:
        return self.ops.sum(self.log_std + (0.5 + _HALF_LOG_2PI), -1)

    def kl(self, other: "Gaussian") -> Tensor:
        ratio, gap = self.std / other.std, (self.mean - other.mean) / other.std
        terms = other.log_std - self.log_std + 0.5 * (ratio * ratio + gap * gap - 1.0)
        return self.ops.sum(terms, -1)


class Joint(Distribution):
    """Independent parts of one action vector, each with its width (None for one choice)."""

    def __init__(self, ops: Ops, parts: Sequence[tuple[Distribution, int | None]]) -> None:
        self.ops, self.parts = ops, parts

    def _join(self, pieces: Sequence[Tensor]) -> Tensor:
        ops = self.ops
        return ops.concat(
            [
                piece if width else ops.reshape(ops.to_float(piece), (*piece.shape, 1))
                for piece, (_, width) in zip(pieces, self.parts, strict=True)
            ]
        )

    def sample(self, rng: np.random.Generator) -> Array:
        actions: Array = self._join([part.sample(rng) for part, _ in self.parts])
        return actions

    def mode(self) -> Tensor:
        return self._join([part.mode() for part, _ in self.parts])

    def log_prob(self, actions: Tensor) -> Tensor:
        pieces = self.ops.split(actions, [width or 1 for _, width in self.parts])
        return sum(
            part.log_prob(piece if width else piece[..., 0])
            for piece, (part, width) in zip(pieces, self.parts, strict=True)
        )

    def entropy(self) -> Tensor:
        return sum(part.entropy() for part, _ in self.parts)

    def kl(self, other: "Joint") -> Tensor:
        return sum(a.kl(b) for (a, _), (b, _) in zip(self.parts, other.parts, strict=True))

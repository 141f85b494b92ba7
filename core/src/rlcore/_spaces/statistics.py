"""Running means and variances of observations, for `observation_filter`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rlcore._errors import ConfigError
from rlcore._spaces.observations import Leaf, ObservationCodec
from rlcore._types import Array, Weights

PREFIX = "filter/"


class Moments(NamedTuple):
    samples: float
    mean: Array
    var: Array


def filtered_leaves(codec: ObservationCodec, observation_filter: str) -> list[Leaf]:
    if observation_filter == "NoFilter":
        return []
    leaves = [leaf for leaf in codec.leaves if leaf.is_measure]
    if not leaves:
        raise ConfigError(
            f"observation_filter standardises Box observations, and {codec.nest.space} has none. "
            "Set it to NoFilter."
        )
    return leaves


def initial_statistics(leaves: list[Leaf]) -> Weights:
    """Statistics are kept among the weights, so they travel and are saved with them."""
    weights: Weights = {}
    for leaf in leaves:
        weights[f"{PREFIX}{leaf.key}/samples"] = np.zeros(())
        weights[f"{PREFIX}{leaf.key}/mean"] = np.zeros(leaf.shape)
        weights[f"{PREFIX}{leaf.key}/var"] = np.ones(leaf.shape)
    return weights


def measure(leaves: list[Leaf], fragment: Mapping[str, Array]) -> dict[str, Moments]:
    """The moments of a fragment's valid rows, on the scale that the network sees."""
    found = {}
    for leaf in leaves:
        valid = fragment["valid"].astype(bool)
        rows = fragment[leaf.key][: len(valid)][valid]
        if len(rows):
            scale, shift = (leaf.image.scale, leaf.image.shift) if leaf.image else (1.0, 0.0)
            mean, var = rows.mean(axis=0, dtype=np.float64), rows.var(axis=0, dtype=np.float64)
            found[leaf.key] = Moments(len(rows), mean * scale + shift, var * scale**2)
    return found


def merge(weights: Weights, measured: Mapping[str, Moments]) -> None:
    """Fold moments into the statistics among `weights` (the pairwise update of Chan et al.)."""
    for key, new in measured.items():
        names = [f"{PREFIX}{key}/{field}" for field in Moments._fields]
        samples, mean, var = (weights[name] for name in names)
        share, gap = new.samples / (samples + new.samples), new.mean - mean
        var = (1 - share) * var + share * new.var + share * (1 - share) * gap**2
        merged = samples + new.samples, mean + share * gap, var
        weights.update(zip(names, map(np.asarray, merged), strict=True))

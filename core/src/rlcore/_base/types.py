"""Type aliases used throughout."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""A NumPy array."""
Tensor: TypeAlias = Any
"""A backend's array. It has Python's arithmetic, comparisons, slices and a static `shape`."""
Columns: TypeAlias = dict[str, Array]
"""A fragment or a batch: time-major arrays [T, B, ...] by name."""
Weights: TypeAlias = dict[str, Array]
"""A policy's arrays by name, which are the same on every backend."""

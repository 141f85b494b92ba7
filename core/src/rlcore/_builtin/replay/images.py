"""Images as planes that are stored once, however many observations show them.

An image is cut along its channel axis into planes, each a `bytes` object, and an observation is
a row of references to planes. Equal planes are one object. That covers the next observation and
every kind of frame stack without being told of either, and a plane is freed with the last
transition that refers to it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import lz4.block
import numpy as np
from numpy.typing import NDArray

PLANE_OVERHEAD = 48
"""Bytes that a plane takes beyond its content: the object's header and the allocator's."""

_RECENT_BYTES = 32 << 20


@dataclass(frozen=True)
class ImageFormat:
    """How the images of one column are cut and encoded."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    compressed: bool

    @property
    def channels_last(self) -> bool:
        return len(self.shape) == 3 and self.shape[-1] < self.shape[0]

    @property
    def planes(self) -> int:
        if len(self.shape) == 2:
            return 1
        return self.shape[-1 if self.channels_last else 0]

    @property
    def plane_bytes(self) -> int:
        return math.prod(self.shape) // self.planes * self.dtype.itemsize


@dataclass(frozen=True)
class Images:
    """An array of images. Pickling it writes each distinct plane once."""

    format: ImageFormat
    planes: NDArray[np.object_]  # [..., planes an image]

    @classmethod
    def cut(cls, images: NDArray[Any], *, compress: bool) -> Images:
        """Cut images `[N, ...]` into planes."""
        form = ImageFormat(images.shape[1:], images.dtype, compress)
        if form.channels_last:
            images = np.moveaxis(images, -1, 1)
        flat = images.reshape(len(images) * form.planes, form.plane_bytes // form.dtype.itemsize)
        encode = lz4.block.compress if compress else bytes
        planes = _map_distinct(encode, [plane.tobytes() for plane in flat])
        return cls(form, _references(planes).reshape(len(images), form.planes))

    def __getitem__(self, index: Any) -> Images:
        return Images(self.format, self.planes[index])

    def join(self) -> NDArray[Any]:
        """The images as one new array."""
        form, lead = self.format, self.planes.shape[:-1]
        planes = self.planes.ravel().tolist()
        if form.compressed:
            planes = _map_distinct(lz4.block.decompress, planes)
        flat = np.frombuffer(bytearray().join(planes), form.dtype)
        if form.channels_last:
            return np.moveaxis(flat.reshape(*lead, form.planes, *form.shape[:-1]), -3, -1)
        return flat.reshape(*lead, *form.shape)

    def encoded(self, *, compress: bool) -> Images:
        """The same images, compressed or not."""
        if compress == self.format.compressed:
            return self
        convert = lz4.block.compress if compress else lz4.block.decompress
        planes = _references(_map_distinct(convert, self.planes.ravel().tolist()))
        return Images(replace(self.format, compressed=compress), planes.reshape(self.planes.shape))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Plain arrays that hold each distinct plane once."""
        numbers: dict[bytes, int] = {}
        planes: list[bytes] = self.planes.ravel().tolist()
        index = [numbers.setdefault(plane, len(numbers)) for plane in planes]
        return {
            "data": np.frombuffer(b"".join(numbers), np.uint8),
            "edges": np.cumsum([0, *map(len, numbers)]),
            "index": np.array(index, np.int64).reshape(self.planes.shape),
            "example": np.zeros(self.format.shape, self.format.dtype),
            "compressed": np.array([self.format.compressed]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Images:
        data, edges, example = arrays["data"], arrays["edges"], arrays["example"]
        planes = [data[start:end].tobytes() for start, end in pairwise(edges)]
        form = ImageFormat(example.shape, example.dtype, bool(arrays["compressed"][0]))
        return cls(form, _references(planes)[arrays["index"]])


class RecentPlanes:
    """Finds the planes that earlier fragments brought, as a frame stack spans two fragments."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._new: dict[bytes, bytes] = {}
        self._old: dict[bytes, bytes] = {}
        self._new_bytes = 0
        self.bytes_admitted = 0
        """The size of all the planes so far that were not already known."""

    def share(self, images: Images) -> NDArray[np.object_]:
        """The images' planes, with every known plane replaced by the object that is kept."""
        planes = _map_distinct(self._admit, images.planes.ravel().tolist())
        return _references(planes).reshape(images.planes.shape)

    def _admit(self, plane: bytes) -> bytes:
        kept = self._new.get(plane)
        if kept is not None:
            return kept
        kept = self._old.get(plane)
        if kept is None:
            kept = plane
            self.bytes_admitted += len(plane) + PLANE_OVERHEAD
        if self._new_bytes > _RECENT_BYTES or len(self._new) >= self._limit:
            self._old, self._new, self._new_bytes = self._new, {}, 0
        self._new[kept] = kept
        self._new_bytes += len(kept)
        return kept


def _map_distinct(convert: Callable[[bytes], bytes], planes: list[bytes]) -> list[bytes]:
    converted = {plane: convert(plane) for plane in dict.fromkeys(planes)}
    return [converted[plane] for plane in planes]


def _references(planes: list[bytes]) -> NDArray[np.object_]:
    return np.fromiter(planes, dtype=object, count=len(planes))

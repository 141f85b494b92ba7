"""The table of tensor functions. It is defined beside the maths that is written against it."""

from rlcore._data.ops import Ops as Ops

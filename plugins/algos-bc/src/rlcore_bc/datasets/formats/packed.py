"""RLlib's packed columns: base64 of an LZ4 frame of pickled NumPy arrays.

The pickle never reaches NumPy's own constructors, which would build arrays of objects from raw
bytes if asked. It gets stand-ins that take down a type, a shape and the bytes.
"""

import base64
import io
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Iterator
from itertools import count
from typing import Any

import lz4.frame
import numpy as np

from rlcore import ConfigError
from rlcore.api import Array
from rlcore_bc.datasets.limits import MAX_PIECE_BYTES, MIB, check_depth, check_piece

# An array takes about 50 instructions, so this leaves room for a nest of 200.
_MAX_INSTRUCTIONS = 10_000


def unpack(text: str, where: str) -> Any:
    """The array, or the dict or tuple of arrays, that `text` holds."""
    if re.fullmatch(r"[-+.\deE]{1,30}", text):
        raise ConfigError(f"{where}: is the text {text!r}. Write numbers without quotes.")
    try:
        data = _decompress(base64.b64decode(text, validate=True), where)
        _check_instructions(data)
        return _resolve(_Unpickler(io.BytesIO(data)).load(), where, 0, count(), [0])
    except ConfigError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ConfigError(f"{where}: is not a packed array that can be read: {error}.") from None


def _decompress(frame: bytes, where: str) -> bytes:
    check_piece(lz4.frame.get_frame_info(frame)["content_size"], where)
    context = lz4.frame.create_decompression_context()
    pieces, size, rest, ended = [], 0, memoryview(frame), False
    while not ended:
        limit = min(16 * MIB, 256 * len(frame), MAX_PIECE_BYTES)
        piece, used, ended = lz4.frame.decompress_chunk(context, rest, max_length=limit)
        if not (piece or used or ended):
            raise ValueError("it is cut off")
        size += len(piece)
        check_piece(size, where)
        pieces.append(piece)
        rest = rest[used:]
    return b"".join(pieces)


def _check_instructions(data: bytes) -> None:
    """The unpickler allocates whatever length or memo index it is told, so look first."""
    for number, (instruction, argument, _) in enumerate(pickletools.genops(data)):
        index = argument if instruction.name.endswith("PUT") else 0
        if max(number, index or 0) > _MAX_INSTRUCTIONS:
            raise ValueError("it holds more than a few arrays")


class _Type:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biuf]\d{1,2}", code):
            raise ValueError(f"its elements have type {code!r}, which is not a number")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    values: Array

    def fill(self, data: Any, kind: _Type, shape: Any, order: Any, axes: Any = None) -> "_Array":
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError("an array lacks its bytes")
        flat = np.frombuffer(data, kind.dtype)
        if axes is None:
            self.values = flat.reshape(shape, order=order)
        else:
            self.values = flat.reshape(shape).transpose(axes)
        return self

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, by_column, data = state
        self.fill(data, kind, shape, "F" if by_column else "C")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is given, so each stand-in is a new function.
        match module.replace("._core", ".core"), name:
            case ("numpy.core.multiarray", "_reconstruct") | ("numpy", "ndarray"):
                return lambda *_: _Array()
            case ("numpy.core.numeric", "_frombuffer"):
                return lambda *arguments: _Array().fill(*arguments)
            case ("numpy", "dtype"):
                return lambda *arguments: _Type(*arguments)
            case ("collections", "OrderedDict"):
                return lambda: OrderedDict()
        raise ValueError(f"it asks for {module}.{name}, and only NumPy arrays are allowed")


def _resolve(node: Any, where: str, depth: int, visits: Iterator[int], size: list[int]) -> Any:
    """Put arrays in the stand-ins' places. A pickle can name one node many times, so count."""
    check_depth(depth, where)
    if next(visits) > _MAX_INSTRUCTIONS:
        raise ValueError("it holds more than a few arrays")
    if isinstance(node, _Array):
        size[0] += node.values.nbytes
        check_piece(size[0], where)
        return node.values
    if isinstance(node, dict) and all(isinstance(key, str | int) for key in node):
        return {key: _resolve(part, where, depth + 1, visits, size) for key, part in node.items()}
    if isinstance(node, tuple | list):
        return tuple(_resolve(part, where, depth + 1, visits, size) for part in node)
    raise TypeError(f"it holds a {type(node).__name__}, and only NumPy arrays are allowed")

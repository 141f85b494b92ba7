"""Write scalars as TensorBoard events.

The two messages are encoded by hand because importing a writer library takes longer than a small
run does (tensorboardX also imports torch). The tests read the files with TensorBoard's own schema.
"""

import struct
import time
from collections.abc import Mapping
from functools import cache


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [(value >> 1) ^ (0x82F63B78 if value & 1 else 0) for value in table]
    return table


def _masked_crc(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as the TFRecord format asks."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _record(step: int, content: bytes) -> bytes:
    """An Event (wall_time = 1, step = 2) in its frame."""
    event = b"\x09" + struct.pack("<d", time.time()) + b"\x10" + _varint(step) + content
    length = struct.pack("<Q", len(event))
    return length + _masked_crc(length) + event + _masked_crc(event)


def header(first_step: int) -> bytes:
    """The start of a file. TensorBoard drops what earlier files hold from `first_step` on."""
    restart = _record(first_step, _field(7, b"\x08\x01"))  # session_log {status: START}
    return _record(0, _field(3, b"brain.Event:2")) + restart


def scalars(step: int, values: Mapping[str, float]) -> bytes:
    """summary = 5 {value = 1 {tag = 1, simple_value = 2}}."""
    entries = [
        _field(1, _field(1, tag.encode()) + b"\x15" + struct.pack("<f", value))
        for tag, value in values.items()
        if abs(value) < 3e38
    ]
    return _record(step, _field(5, b"".join(entries)))

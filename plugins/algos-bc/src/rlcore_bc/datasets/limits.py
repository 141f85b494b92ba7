"""How much a file may ask of the reader. docs/offline-data.md states the same figures."""

from rlcore import ConfigError

MIB = 1 << 20

MAX_DEPTH = 32
MAX_LINE_CHARACTERS = 128 * MIB
MAX_PIECE_BYTES = 512 * MIB
# Deflate reaches about 1,030 on constant bytes. Recorded frames stay well below half of that.
MAX_EXPANSION = 500
ALWAYS_UNPACKED_BYTES = 128 * MIB


def check_depth(depth: int, where: str) -> None:
    if depth > MAX_DEPTH:
        raise ConfigError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels.")


def check_piece(size: int, where: str) -> None:
    """Refuse something that cannot be read in parts and is too large to read at once."""
    if size > MAX_PIECE_BYTES:
        raise ConfigError(
            f"{where}: unpacks to more than the limit of {MAX_PIECE_BYTES // MIB} MiB "
            "for what must be read in one piece. Save the data in smaller pieces."
        )


def check_expansion(unpacked: int, packed: int, where: str) -> None:
    if unpacked > max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * packed):
        raise ConfigError(
            f"{where}: {packed:,} bytes unpack to {unpacked:,}, past the limit of "
            f"{MAX_EXPANSION} times the packed size. If you trust the file, save it uncompressed."
        )

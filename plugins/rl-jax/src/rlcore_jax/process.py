"""What JAX settles for the whole process. Each gives way to a program's own choice."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

import jax
from filelock import FileLock
from platformdirs import user_cache_path

from rlcore.api import cpu_features

_CACHE_BYTES = 2**29


def share_gpu_memory() -> None:
    """As it starts, JAX takes 75% of every GPU, which leaves none for other seeds or workers."""
    if not {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"} & os.environ.keys():
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def keep_compilations() -> None:
    """Machines that share a home keep theirs apart."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        processor = zlib.crc32(" ".join(sorted(cpu_features())).encode())
        folder = user_cache_path("rlcore") / f"jax-{processor:08x}"
        _drop_unfinished(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _drop_unfinished(folder: Path) -> None:
    """JAX writes an entry, then its time of use. One entry without a time fails every write."""
    with suppress(OSError), FileLock(folder / ".lockfile", timeout=10):
        names = set(os.listdir(folder))
        for name in names:
            if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
                (folder / name).unlink()

"""Keep the memory of one large update for the next."""

import ctypes
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_BLOCK, _MOST_KEPT = 2**26, 2**28


@cache
def keep_freed_memory() -> None:
    """glibc gives large blocks back to the system, which clears each page again on its next use.

    That takes a fifth of a convolutional network's update. The user's own limits stand.
    """
    given = os.environ.get("GLIBC_TUNABLES", "") + " ".join(os.environ)
    is_tuned = "malloc." in given or "MALLOC_TRIM_" in given or "MALLOC_MMAP_" in given
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        mallopt = ctypes.CDLL(None).mallopt
        # Setting either stops glibc from raising the other by itself, so it is both or neither.
        if mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK):
            mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)

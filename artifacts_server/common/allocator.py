"""Has glibc give large blocks back at once. By default, each thread keeps the most that it ever used."""

import ctypes
import platform

# The numbers of these options in malloc.h.
TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8


def keep_little() -> None:
    """Call it before any thread starts."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((TRIM_THRESHOLD, 4 << 20), (MMAP_THRESHOLD, 1 << 20), (ARENA_MAX, 2)):
            ctypes.CDLL(None).mallopt(option, value)

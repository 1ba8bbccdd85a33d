"""Keeping freed memory for the next block."""

import ctypes
import functools
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands large temporaries back to the kernel, which must then zero them again for the
    next block. This lets each thread keep what it has used."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for setting, mebibytes in ((_MMAP_THRESHOLD, 32), (_TRIM_THRESHOLD, 64), (_TOP_PAD, 64)):
            mallopt(setting, mebibytes << 20)

"""Tunes glibc's allocator for a program that makes and drops many large arrays, on many threads."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
KEPT_BYTES = 32 << 20


def tune_allocator() -> None:
    """Call before threads start."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # With a heap for each thread, every heap would grow to the largest job's peak and stay there.
        mallopt(M_ARENA_MAX, 1)
        # Keep freed memory. Asking the system for it again for each array takes a tenth of a refit's time.
        mallopt(M_MMAP_THRESHOLD, KEPT_BYTES // 4)
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)

"""Keeps the daemon's resident memory near what it uses."""

import ctypes
import platform

M_ARENA_MAX = -8  # from glibc's malloc.h


def share_one_heap() -> None:
    """Call before threads start. glibc would give each its own heap, and as jobs move among the threads,
    every heap would grow to the largest job's peak and stay there."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)

"""Settings of the whole process that suit a stream of large, short-lived buffers."""

import ctypes
import platform

from streamdbn.collector import collect_rarely
from streamdbn.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    collect_rarely()
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands each large buffer back to the kernel, which must zero it again for the next batch.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 128 * MIB)
        mallopt(_M_ARENA_MAX, 1)

"""Tuning the memory management of a process that is Treadle's own. A caller's process is left as it is."""

import atexit
import ctypes
import gc
import platform


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, for the rest of this process.

    By default it hands each step's activations back to the kernel, and pays a page fault for every page again.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # From malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(most_mappings, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def collect_rarely() -> None:
    """Spare Python a second at its start, and another at its exit, of looking for cycles among torch's objects.

    Young garbage, such as a step's, is collected as often as before.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)


def release_freed_memory() -> None:
    """Hand back what a passing peak left behind, such as the text of a large annotation file."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

"""The process's cores, memory and environment variables. A caller's process is left as it was."""

import atexit
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

SPINS = 1000  # Tens of microseconds. benchmarks/busy.py compares other values.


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


@contextmanager
def environment_defaults(**defaults: str) -> Iterator[None]:
    """Set each variable that the user has not."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def short_spins() -> AbstractContextManager[None]:
    """Have OpenMP's waiting threads soon go to sleep, if torch loads in this context or in a process started in it.

    By default they spin for milliseconds. Beside one other busy program, a thread then spends each of its turns
    waiting for a thread that has no core. Both variables would overrule a wait policy that the user has set.
    """
    if os.environ.keys() & {"OMP_WAIT_POLICY", "KMP_LIBRARY"}:
        return nullcontext()
    return environment_defaults(GOMP_SPINCOUNT=str(SPINS), KMP_BLOCKTIME="0")


def usable_cores() -> int:
    """Count the cores that this process may use, shared fairly with the run's others on this machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def compute_threads() -> int:
    """Return the number of threads to compute with, for a library that does not read OpenMP's variable itself."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else usable_cores()

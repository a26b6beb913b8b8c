"""Turning SIGINT and SIGTERM into a request that is honoured between steps."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def on_stop_signal(action: Callable[[int], object]) -> Iterator[None]:
    """Call `action` with the signal's number in place of ending the process."""
    # Python delivers signals to the main thread alone.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda received, _: action(received)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

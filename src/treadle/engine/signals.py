"""How a process learns that it should end: from SIGINT or SIGTERM, or from its parent's death."""

import os
import signal
import threading
import time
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


def exit_with(parent: int) -> None:
    """End this process as soon as `parent` is gone, so that no orphan holds a GPU or the run folder."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

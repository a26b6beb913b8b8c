"""How a process learns that it should end: from a signal, or from its parent's death."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from treadle.errors import Interrupted

HANGUP = getattr(signal, "SIGHUP", None)
STOP_SIGNALS = tuple(filter(None, (signal.SIGINT, signal.SIGTERM, HANGUP)))
# Schedulers and `timeout` signal both a process and its group.
SECONDS_OF_ECHO = 0.25
SECONDS_TO_UNWIND = 3


class _Requests:
    """Tells a second request to stop from an echo of the first."""

    def __init__(self) -> None:
        self._first: float | None = None

    def is_second(self, number: int) -> bool:
        if self._first is None:
            self._first = time.monotonic()
        # A closing terminal hangs up more than once, and is no sign of impatience.
        return number != HANGUP and time.monotonic() - self._first > SECONDS_OF_ECHO


def _hears_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def on_stop_signal(action: Callable[[int], object], second_ends: bool = True) -> Iterator[None]:
    """Call `action` with the signal's number in place of ending the process. A second raises `Interrupted`."""
    requests = _Requests()

    def handle(number: int, _frame: object) -> None:
        if requests.is_second(number) and second_ends:
            raise Interrupted(number)
        action(number)

    under_nohup = HANGUP and signal.getsignal(HANGUP) == signal.SIG_IGN
    numbers = [number for number in STOP_SIGNALS if _hears_signals() and not (number == HANGUP and under_nohup)]
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def stopping_on_signal(stop: threading.Event) -> Iterator[None]:
    """Set `stop` at a signal, and raise `Interrupted` only once the work inside has ended by itself."""
    heard: list[int] = []

    def note(number: int) -> None:
        heard.append(number)
        stop.set()

    with on_stop_signal(note):
        yield
    if heard:
        raise Interrupted(heard[0])


@contextmanager
def exit_on_second_signal() -> Iterator[None]:
    """Make a second signal end the process.

    For a process that is Treadle's own: end it even if it is stuck in a call that runs no Python handler.
    """
    if not _hears_signals():
        yield
        return
    heard, told = socket.socketpair()
    left = threading.Event()

    def watch() -> None:
        requests = _Requests()
        with heard:
            while number := int.from_bytes(heard.recv(1)):
                if number in STOP_SIGNALS and requests.is_second(number) and not left.wait(SECONDS_TO_UNWIND):
                    os._exit(128 + number)

    told.setblocking(False)
    previous = signal.set_wakeup_fd(told.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        left.set()
        signal.set_wakeup_fd(previous)
        told.close()


def exit_with(parent: int) -> None:
    """End this process as soon as `parent` is gone, so that no orphan holds a GPU or the run folder."""

    def watch() -> None:
        _outlive(parent)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _outlive(parent: int) -> None:
    if sys.platform == "win32":  # It gives an orphan no new parent.
        import _winapi

        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
        except PermissionError:
            threading.Event().wait()  # Alive, and not ours to watch.
        except OSError:
            return
        _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.2)

import signal
import sys
import time
from types import SimpleNamespace

import pytest

from tests import support
from treadle import Interrupted
from treadle.engine import signals
from treadle.engine.signals import on_stop_signal


def test_a_second_signal_ends_the_wait_but_an_echo_or_a_hangup_does_not(monkeypatch):
    heard, clock = [], SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(signals, "time", clock)
    with on_stop_signal(heard.append):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.raise_signal(number)
        clock.monotonic = lambda: 1
        signal.raise_signal(signal.SIGHUP)
        with pytest.raises(Interrupted):
            signal.raise_signal(signal.SIGTERM)
    assert heard == [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def test_nohup_keeps_its_meaning():
    heard, before = [], signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with on_stop_signal(heard.append):
        signal.raise_signal(signal.SIGHUP)
    signal.signal(signal.SIGHUP, before)
    assert heard == []


STUCK = """
import hashlib
from treadle.cli.main import exit_status
from treadle.engine import signals

def command():
    signals.SECONDS_TO_UNWIND = 0.1
    with signals.on_stop_signal(print):
        print("stuck", flush=True)
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # As in a collective, no Python runs for a long time.

exit_status(command)
"""


def test_a_second_signal_ends_a_command_that_is_stuck_outside_python():
    with support.started([sys.executable, "-c", STUCK]) as process:
        process.stdout.readline()
        for _ in range(2):
            time.sleep(3 * signals.SECONDS_OF_ECHO)
            assert process.poll() is None
            process.terminate()
        assert support.finish(process).returncode == 128 + signal.SIGTERM


def test_on_windows_the_parent_is_waited_for_by_its_handle(monkeypatch):
    waited = []
    winapi = SimpleNamespace(
        SYNCHRONIZE="wait",
        INFINITE="for ever",
        OpenProcess=lambda right, _, process: (right, process),
        WaitForSingleObject=lambda *given: waited.append(given),
    )
    monkeypatch.setitem(sys.modules, "_winapi", winapi)
    monkeypatch.setattr(signals, "sys", SimpleNamespace(platform="win32"))
    signals._outlive(7)
    assert waited == [(("wait", 7), "for ever")]

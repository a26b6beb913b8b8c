import threading
from contextlib import closing

import pytest

from treadle.engine.checkpoints import BackgroundWriter


def test_a_write_waits_for_those_before_it_and_training_waits_for_neither():
    may_go_on, second_began, written = threading.Event(), threading.Event(), []
    with closing(BackgroundWriter()) as writer:
        writer.submit("model", lambda: (may_go_on.wait(60), written.append("model")))
        writer.submit("checkpoint", lambda: (second_began.set(), written.append("checkpoint")))
        assert not second_began.wait(0.05)
        may_go_on.set()
    assert written == ["model", "checkpoint"]


def test_writes_after_a_failure_are_dropped():
    written = []
    with closing(BackgroundWriter()) as writer:
        writer.submit("model", lambda: 1 / 0)
        writer.submit("checkpoint", lambda: written.append("checkpoint"))
        with pytest.raises(ZeroDivisionError):
            writer.flush()
    assert not written


def test_no_thread_stays_to_slow_the_steps_after_a_write():
    threads = []
    with closing(BackgroundWriter()) as writer:
        writer.submit("model", lambda: threads.append(threading.current_thread()))
        writer.flush()
        threads[0].join(60)
        assert not threads[0].is_alive()

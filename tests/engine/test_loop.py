import signal
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import PATIENCE, CrashAt, InterruptAt, checkpoints
from treadle import Extension, Interrupted, Loop, Update, UserError, every
from treadle.engine.checkpoints import Checkpoints


class Recorder(Update):
    def __init__(self):
        self.seen = []

    def __call__(self, step):
        self.seen.append(step)

    def state_dict(self):
        return {"seen": self.seen, "ballast": torch.arange(1000)}

    def load_state_dict(self, state):
        self.seen = state["seen"]


class Calls(Extension):
    def __init__(self):
        self.calls = []

    def before_training(self, loop):
        self.calls.append(f"before {loop.step}")

    def after_step(self, loop):
        self.calls.append(f"step {loop.step}")

    def after_epoch(self, loop):
        self.calls.append(f"epoch {loop.epoch}")

    def after_training(self, loop):
        self.calls.append("end")

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def run(*extensions, steps=10, **settings):
    update = Recorder()
    Loop([update], steps=steps, extensions=extensions, **{"out": "run", "save_every": 2, **settings}).run()
    return update.seen


def test_hooks_fire_in_order_and_a_cut_epoch_still_ends():
    run(calls := Calls(), steps=3, epoch_steps=2)
    assert calls.calls == ["before 0", "step 1", "step 2", "epoch 1", "step 3", "epoch 2", "end"]


def test_a_trigger_decides_when_an_extension_fires():
    run(calls := Calls().when(every(epochs=2)), epoch_steps=2)
    assert calls.calls == ["before 0", "step 4", "epoch 2", "step 8", "epoch 4", "step 10", "epoch 5", "end"]


def test_updates_run_in_order_within_a_step():
    order = []

    class Named(Update):
        def __init__(self, name):
            self.name = name

        def __call__(self, step):
            order.append(f"{self.name}{step}")

    Loop([Named("a"), Named("b")], steps=2).run()
    assert order == ["a0", "b0", "a1", "b1"]


def test_a_crash_resumes_from_the_last_save_with_extension_state(said):
    with pytest.raises(ZeroDivisionError):
        run(Calls().when(every(steps=3)), CrashAt(5))
    assert run(calls := Calls().when(every(steps=3))) == list(range(10))
    assert calls.calls == ["before 0", "step 3", "before 4", "step 6", "step 9", "step 10", "epoch 1", "end"]
    assert "Resuming from step 4" in said.text
    assert checkpoints("run") == [8, 10]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_then_stops(number):
    before = signal.getsignal(number)
    with pytest.raises(Interrupted) as stop:
        run(InterruptAt(3, number), save_every=100)
    assert (stop.value.signal, checkpoints("run"), signal.getsignal(number)) == (number, [3], before)


def test_the_clock_saves_too():
    with pytest.raises(ZeroDivisionError):
        run(CrashAt(4), save_every=100, save_seconds=0)
    assert checkpoints("run") == [2, 3]


def test_a_finished_run_says_so_and_only_grows(said):
    run()
    run(calls := Calls())
    assert calls.calls == []
    assert "already finished" in said.text
    assert run(steps=12) == list(range(12))
    with pytest.raises(UserError, match="cannot shrink"):
        run(steps=11)


def test_a_run_killed_while_finishing_finishes_again():
    class FailsAtTheEnd(Extension):
        def after_training(self, loop):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(FailsAtTheEnd())
    run(calls := Calls())
    assert calls.calls[-1] == "end"


def flip_a_bit_in_a_tensor(path):
    content = bytearray(path.read_bytes())
    content[content.index(torch.arange(1000).numpy().tobytes()) + 100] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage", [lambda p: p.write_bytes(b""), lambda p: p.write_bytes(p.read_bytes()[:500]), flip_a_bit_in_a_tensor]
)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(damage, said):
    with pytest.raises(ZeroDivisionError):
        run(CrashAt(7))
    damage(Path("run/checkpoints/step-6.pt"))
    assert run() == list(range(10))
    assert "step-6.pt is damaged" in said.text
    assert "Resuming from step 4" in said.text


def test_a_run_never_starts_again_silently():
    run()
    for path in Path("run/checkpoints").iterdir():
        path.write_bytes(b"junk")
    with pytest.raises(UserError, match="Every checkpoint"):
        run()


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_a_checkpoint_cannot_run_code():
    run()
    torch.save({"format_version": 1, "trap": Trap()}, "run/checkpoints/step-99.pt")
    assert zipfile.is_zipfile("run/checkpoints/step-99.pt")
    run()
    assert not Path("sprung").exists()


def test_a_newer_format_is_refused_and_kept():
    run()
    torch.save({"format_version": 99}, "run/checkpoints/step-99.pt")
    with pytest.raises(UserError, match="format version 99"):
        run()
    assert 99 in checkpoints("run")


def test_state_that_could_not_be_loaded_is_refused_at_the_first_save():
    class Careless(Extension):
        def state_dict(self):
            return {"score": np.float64(1)}

    with pytest.raises(UserError, match="numpy"):
        run(Careless())


def test_steps_go_on_while_a_snapshot_is_written(monkeypatch):
    class Counts(Update):
        def __call__(self, step):
            total.add_(1)
            if step == 3:
                moved_on.set()

        def state_dict(self):
            return {"total": total}

    total, moved_on, save = torch.zeros(()), threading.Event(), Checkpoints.save
    monkeypatch.setattr(Checkpoints, "save", lambda *given: moved_on.wait(PATIENCE) and save(*given))
    Loop([Counts()], steps=4, out="run", save_every=2).run()
    assert torch.load("run/checkpoints/step-2.pt")["parts"]["Counts/0"]["total"] == 2


def test_no_checkpoint_follows_a_file_that_could_not_be_written():
    class Writes(Extension):
        def before_save(self, loop):
            loop.writer.submit("mine", lambda step=loop.step: 1 / (4 - step))

    with pytest.raises(ZeroDivisionError):
        run(Writes(), steps=10**6)
    assert checkpoints("run") == [2]

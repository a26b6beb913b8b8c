"""The run's logged metrics, as `history.jsonl` and for TensorBoard."""

import io
import os
import time

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from treadle import files
from treadle.engine import distributed
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension
from treadle.errors import UserError
from treadle.run_folder import HISTORY, TENSORBOARD, Record, read_history


class History(Extension):
    """Appends each logged step to `history.jsonl` and `tensorboard/` in the run folder.

    At each start both are rebuilt from the records up to the checkpoint, so no step appears twice.
    """

    state_key = "History"

    def before_training(self, loop: Loop) -> None:
        if loop.out is None:
            raise UserError("History writes to the run folder. Give the Loop an out.")
        if not distributed.is_main():
            return
        self._lines = loop.out / HISTORY
        self._events = loop.out / TENSORBOARD / f"events.out.tfevents.{time.time_ns()}"
        with files.replacing(self._lines) as lines, files.replacing(self._events) as events:
            for outdated in self._events.parent.glob("events.out.tfevents.*"):
                outdated.unlink()
            events.write(_frame_record(Event(wall_time=time.time(), file_version="brain.Event:2")))
            for record in read_history(loop.out, until=loop.step):
                lines.write(_line(record))
                events.write(_event(record))

    def after_step(self, loop: Loop) -> None:
        if loop.record and distributed.is_main():
            for path, content in ((self._lines, _line(loop.record)), (self._events, _event(loop.record))):
                with files.writing(path), path.open("ab") as file:
                    file.write(content)

    def before_save(self, loop: Loop) -> None:
        if distributed.is_main():
            loop.writer.submit(HISTORY, self._sync)

    def _sync(self) -> None:
        with files.writing(self._lines), self._lines.open("ab") as file:
            os.fsync(file.fileno())


def _line(record: Record) -> bytes:
    return f"{files.to_json(record)}\n".encode()


def _event(record: Record) -> bytes:
    values = [Summary.Value(tag=k, simple_value=v) for k, v in record.items() if k != "step" and v is not None]
    return _frame_record(Event(wall_time=time.time(), step=int(record["step"]), summary=Summary(value=values)))


def _frame_record(event: Event) -> bytes:
    # Not SummaryWriter, whose background thread would meet a full disk where nobody can report it.
    framed = io.BytesIO()
    RecordWriter(framed).write(event.SerializeToString())
    return framed.getvalue()

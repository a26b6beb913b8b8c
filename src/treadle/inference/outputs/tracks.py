"""What tracking adds to any output: a table of events, and MOTChallenge's text file for each video."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import cast

from treadle import files
from treadle.inference.outputs.folder import OutputFolder
from treadle.inference.outputs.spreadsheet import Table, location_of
from treadle.inference.tracking.counting import Event
from treadle.jobkit.objects.prediction import Detection
from treadle.jobkit.prediction import Prediction

EVENTS = "events.csv"
HEADER = ("path", "frame", "time", "place", "event", "id", "class", "seconds")


def with_track_files(predictions: Iterator[Prediction], folder: OutputFolder) -> Iterator[Prediction]:
    with Table.writing(folder.claim(EVENTS), HEADER) as table, ExitStack() as open_file:

        def write_events(found: Detection, events: list[Event]) -> None:
            for event in events:
                table.add([location_of(found, folder.path), _frame(found), found.time, *event])

        last: Detection | None = None
        for number, found in enumerate(cast(Iterator[Detection], predictions)):
            if found.tally.step == 0:
                open_file.close()
                if last:
                    write_events(last, last.tally.closing)
                stem = folder.unused_stem(Path(f"{folder.name_of(found, number)}.mot"), number)
                folder.ledger.require_own(path := Path(f"{stem}.txt"))
                rows = open_file.enter_context(files.replacing(path))
            rows.writelines(row.encode() for row in _mot_rows(found))
            write_events(found, found.tally.events)
            yield (last := found)
        if last:
            write_events(last, last.tally.closing)


def _frame(found: Detection) -> int:
    return found.tally.step if found.frame is None else found.frame


def _mot_rows(found: Detection) -> Iterator[str]:
    """Write a frame's boxes. MOTChallenge counts frames and pixels from 1."""
    for number, (x, y, width, height), score in zip(found.ids or (), found.xywh.tolist(), found.scores, strict=True):
        yield f"{_frame(found) + 1},{number},{x + 1:.2f},{y + 1:.2f},{width:.2f},{height:.2f},{score:.4f},-1,-1,-1\n"

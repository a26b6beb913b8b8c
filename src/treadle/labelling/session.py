"""One sitting: the parts of labelling put together, and what the page can ask of them."""

import os
import shlex
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from PIL import Image

from treadle import files
from treadle.config.pages import LabelOptions
from treadle.data.arrays import Rows
from treadle.data.sources import images
from treadle.data.sources.images import DamagedImageError, Size
from treadle.engine.devices import choose_device
from treadle.errors import UserError
from treadle.inference.model import Model
from treadle.jobkit import datasets
from treadle.jobs import registry
from treadle.jobs.detect.pretrained import library
from treadle.labelling import choosing, findings
from treadle.labelling.agenda import Agenda, Stage
from treadle.labelling.book import LabelBook, digest_of
from treadle.labelling.classes import ClassGuide
from treadle.labelling.dataset import CocoWriter, DatasetWriter, TableWriter
from treadle.labelling.findings import Finding
from treadle.labelling.folder import TRAIN, VAL, Folder
from treadle.labelling.guide import Guide
from treadle.labelling.labels import Label, Shape, is_done
from treadle.labelling.objects import ObjectGuide
from treadle.labelling.outlining import Outliner
from treadle.labelling.survey import Survey
from treadle.messages import count, log
from treadle.waiting import with_progress

MOST_REVIEWED = 60


class Session:
    """`notes` say what has gone wrong in the background, and `changed` wakes that after each action."""

    def __init__(self, task: str, source: Path, options: LabelOptions) -> None:
        name = f"{task}-{Path(os.path.realpath(source)).stem}"
        self.task, self.options = task, options.resolve(out=Path("labels", name))
        self.out, device = self.options.out, choose_device(options.device)
        context, model = datasets.context_for(options, device), _open_model(task, options)
        self.folder = folder = Folder.read(registry.job_named(task), source, self.out, context)
        self.book, self.survey = LabelBook(task, folder, self.out), Survey(folder, options, context)
        self.guide: Guide
        self.writer: DatasetWriter
        if task == "classify":
            self.guide = ClassGuide(self.book, self.survey, options.seed, model)
            self.writer = TableWriter(folder, self.out, options.overwrite)
        else:
            outlines = task == "instance" and options.outliner != "none" and library.is_installed()
            outliner = Outliner(options.outliner, self.picture, device) if outlines else None
            self.guide = ObjectGuide(self.book, self.survey, options.seed, model, outliner)
            self.writer = CocoWriter(folder, self.out, options.overwrite, self.survey.decoder)
        self.agenda = Agenda(self.guide)
        table = options.audit or Path("runs", name, "audit.csv")
        self.findings = findings.read(table, folder, options.encoding) if options.audit or table.exists() else []
        self.notes: dict[str, str] = {}
        self.changed, self.writing = threading.Event(), threading.Lock()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other sittings out of the folder for the labels."""
        with files.exclusive(self.out):
            self.book.require_current()
            self.writer.require_unchanged()
            self.book.add_classes("", list(self.options.classes))
            yield

    def choose_next(self, number: int) -> list[Path]:
        """Look at every picture, and choose some to label elsewhere."""
        for rows in with_progress(self.survey.batches(), "Computing features"):
            self.survey.compute(rows)
        self.survey.finish()
        self.survey.find_groups()
        chosen = self.agenda.choose(self.agenda.candidates(), number)
        if len(chosen) < number:
            log.info(f"Only {count(len(chosen), 'picture')} without a label, and unlike those with one, can be had.")
        return [self.folder.paths[row] for row in chosen.tolist()]

    def screen(self, asked: Stage | None = None, start: int = 0) -> dict[str, Any]:
        """Describe what to show: the next thing to do, or a page of the pictures `asked` for."""
        revision = self.book.revision
        if asked is None and (finding := next(iter(self._open_findings()), None)):
            rows = np.array([row for row in (finding.row, finding.original) if row is not None])
            about = {"key": finding.key, "question": finding.question(), "box": finding.box}
            return self._screen("finding", rows, revision) | {"finding": about}
        stage, rows = (asked, self._listed(asked, start)) if asked else self.agenda.upcoming()
        shown = self._screen(stage if len(rows) else "end", rows, revision)
        return self.screen(asked, start) if len(rows) and not shown["pictures"] else shown

    def status(self) -> dict[str, Any]:
        done, census, progress = self.book.done(), self.book.census(), self.guide.progress()
        wanting = progress.wanting(self.book.classes, census, self.guide.fewest_of_a_class)
        return {
            "task": self.task,
            "folder": self.folder.root.resolve().name,
            "total": int((~self.survey.broken).sum()),
            "done": sum(map(len, done.values())),
            "validated": len(done[VAL]),
            "described": int(self.survey.known.sum()),
            "skipped": len(self.agenda.in_state("skipped")),
            "copies": len(self.agenda.copies()),
            "findings": len(self._open_findings()),
            "classes": [{"name": name, "count": census[name], "wanted": name in wanting} for name in self.book.classes],
            "metric": progress.metric,
            "curve": [point._asdict() for point in progress.curve],
            "advice": progress.advice(),
            "outlines": bool(getattr(self.guide, "outliner", None)),
            "hasModel": self.options.model is not None,
            "notes": list(self.notes.values()),
            "command": self.command(),
        }

    def command(self) -> str:
        return shlex.join(["treadle", "train", self.task, str(self.out)])

    def label(self, tab: str, labels: Mapping[int, Label], seen: int) -> None:
        self.book.record(tab, {self.folder.names[row]: self._whole(row, label) for row, label in labels.items()}, seen)
        self.write()

    def settle(self, tab: str, key: str, accepts: bool, seen: int) -> None:
        if finding := next((finding for finding in self._open_findings() if finding.key == key), None):
            row, name = finding.row, self.folder.names[finding.row]
            changes = {name: self._whole(row, finding.accepted(self.book.labels.get(name)))} if accepts else {}
            self.book.record(tab, changes, seen, settled=key)
        self.write()

    def undo(self, tab: str) -> dict[str, Any] | None:
        """Take back a tab's latest action, and describe its pictures as they are now."""
        names = self.book.undo(tab)
        self.write()
        if names is None:
            return None
        rows = self.guide.rows_of(name for name in names if name in self.folder.rows)
        return self._screen("review", rows[:MOST_REVIEWED], self.book.revision)

    def shapes(self, row: int) -> list[Shape]:
        """Propose a picture's objects. One that scores the model gets none, or it would be agreeing with itself."""
        if not isinstance(self.guide, ObjectGuide) or self.book.side_of(self.folder.names[row]) != TRAIN:
            return []
        return [self._fit_for_task(shape) for shape in self.guide.shapes(row)]

    def picture(self, row: int, at_least: Size | None = None) -> Image.Image:
        return self.survey.decoder(self.folder.paths[row], at_least)

    def write(self) -> None:
        """Bring the dataset up to date with the journal."""
        with self.writing:
            with self.book.lock:
                sides, classes = self.book.done(), self.book.classes
            self.writer.write(sides, classes)
        self.changed.set()

    def _open_findings(self) -> list[Finding]:
        unsettled = (finding for finding in self.findings if finding.key not in self.book.settled)
        readable = (finding for finding in unsettled if not self.survey.broken[finding.row])
        return [one for one in readable if one.applies_to(self.book.labels.get(self.folder.names[one.row]))]

    def _listed(self, stage: Stage, start: int) -> Rows:
        if stage == "review":
            rows = np.concatenate([self.agenda.in_state("unusable"), self.agenda.in_state("done")])[::-1]
        else:
            rows = self.agenda.copies() if stage == "copies" else self.agenda.in_state("skipped")
        return rows[~self.survey.broken[rows]][start : start + self.guide.at_once(len(self.folder.names))]

    def _screen(self, stage: Stage, rows: Rows, revision: int) -> dict[str, Any]:
        sizes = {row: size for row in rows.tolist() if (size := self._size(row))}
        rows, (vectors, known) = np.array(list(sizes), np.int64), self.survey.vectors()
        if stage != "finding" and known[rows].all():
            rows = choosing.by_likeness(vectors, rows)
        pictures = []
        for row, proposal in zip(rows.tolist(), self.guide.proposals(rows) if len(rows) else [], strict=True):
            name = self.folder.names[row]
            scores = self.book.side_of(name) != TRAIN
            about = {"label": self.book.labels.get(name), "choices": [] if scores else proposal or [], "scores": scores}
            pictures.append({"row": row, "name": name, "size": sizes[row], **about})
        return {"stage": stage, "revision": revision, "pictures": pictures, "ahead": self.agenda.ahead[:3]}

    def _size(self, row: int) -> Size | None:
        path = self.folder.paths[row]
        try:
            with self.survey.decoder.opened(path, images.read(path)) as picture:
                return images.upright_size(picture)
        except DamagedImageError:
            self.survey.broken[row] = True
            return None

    def _whole(self, row: int, label: Label) -> Label:
        """Check a label from the page, and add what is known of its file."""
        if (size := self._size(row)) is None:
            raise UserError(f"{self.folder.names[row]} can no longer be read.")
        if is_done(label) and bool(label.label) != (self.task == "classify"):
            raise UserError(f"That is no label for {self.task}.")
        shapes = [self._fit_for_task(_within(shape, size)) for shape in label.shapes]
        if is_done(label):  # To call a picture done is to accept what it shows.
            shapes = [structs.replace(shape, proposed=False) for shape in shapes]
        return structs.replace(label, shapes=tuple(shapes), size=size, digest=digest_of(self.folder.paths[row]))

    def _fit_for_task(self, shape: Shape) -> Shape:
        """Give an object of `instance` at least its box as an outline, and one of `detect` none."""
        left, top, right, bottom = shape.box
        outline = shape.polygons or ((left, top, right, top, right, bottom, left, bottom),)
        return structs.replace(shape, polygons=outline if self.task == "instance" else ())


def _within(shape: Shape, size: Size) -> Shape:
    if any(len(polygon) < 6 or len(polygon) % 2 for polygon in shape.polygons):
        raise UserError("An outline needs three or more corners.")
    polygons = [np.reshape(polygon, (-1, 2)).clip(0, size).round(2) for polygon in shape.polygons]
    points = np.vstack(polygons or [np.reshape(shape.box, (2, 2)).clip(0, size).round(2)])
    (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    if not (left < right and top < bottom):
        raise UserError("An object needs some width and height within its picture.")
    drawn = tuple(tuple(polygon.ravel().tolist()) for polygon in polygons)
    return structs.replace(shape, box=(left, top, right, bottom), polygons=drawn)


def _open_model(task: str, options: LabelOptions) -> Model[Any] | None:
    if options.model is None:
        return None
    model: Model[Any] = Model(Path(options.model).expanduser(), device=options.device)
    if model.task not in (("classify",) if task == "classify" else ("detect", "instance", "pose", "rotated")):
        raise UserError(f"--model {options.model} is a model of {model.task}, which cannot propose labels for {task}.")
    return model

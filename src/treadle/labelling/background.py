"""The work that goes on while a person labels. Each task has a thread, and a failure becomes a note on the page."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np

from treadle.data.sources.images import DamagedImageError
from treadle.errors import UserError, first_line
from treadle.inference.model import Model
from treadle.jobkit import foundation
from treadle.labelling.folder import TRAIN, VAL
from treadle.labelling.objects import ObjectGuide
from treadle.labelling.rounds import Rounds
from treadle.labelling.session import Session
from treadle.messages import log

BATCHES_BEFORE_GROUPING = 6
CHOSEN_AHEAD, PREPARED_AHEAD = 4, 3
SECONDS_BETWEEN_LOOKS, SECONDS_TO_FINISH = 0.5, 10


class Background:
    def __init__(self, session: Session) -> None:
        self._session, self._stop = session, threading.Event()
        self._rounds: Rounds | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        session = self._session
        tasks: dict[str, Callable[[], None]] = {
            "Writing the dataset": session.write,
            "Comparing pictures": self._survey,
        }
        if isinstance(guide := session.guide, ObjectGuide):
            tasks |= {"Preparing": lambda: self._look_ahead(guide), "Learning": lambda: self._learn(guide)}
        threads = [threading.Thread(target=self._attempt, args=task, daemon=True) for task in tasks.items()]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stop.set()
            if self._rounds:
                self._rounds.stop()
            for thread in threads:  # Python aborts if it ends while one of them is inside torch.
                thread.join(SECONDS_TO_FINISH)

    def _attempt(self, doing: str, work: Callable[[], object]) -> bool:
        try:
            work()
        except Exception as error:  # Labelling goes on without whatever failed.
            if not self._stop.is_set():
                note = str(error) if isinstance(error, UserError) else f"{doing} failed: {first_line(error)}"
                if self._session.notes.get(doing) != note:
                    log.warning(note)
                self._session.notes[doing] = note
            return False
        return True

    def _survey(self) -> None:
        session = self._session
        has_features = self._attempt("Computing features", partial(self._compute_features, BATCHES_BEFORE_GROUPING))
        if not self._stop.is_set():
            session.agenda.divide(session.options.seed)
            session.write()
        if has_features:
            self._compute_features(len(session.folder.names))

    def _compute_features(self, batches: int) -> None:
        """Compute so many batches. Labelled pictures go first, since nothing is learnt from them until then."""
        survey = self._session.survey
        for _ in range(batches):
            rows = survey.next_batch(survey.earliest(self._session.agenda.in_state("done")))
            if self._stop.is_set() or not len(rows):
                break
            survey.compute(rows)
        survey.finish()

    def _look_ahead(self, guide: ObjectGuide) -> None:
        """Keep some pictures chosen, and the next ones' proposals and encodings ready."""
        agenda = self._session.agenda
        while not self._stop.is_set():
            self._session.changed.clear()
            candidates = agenda.candidates()
            agenda.ahead = [row for row in agenda.ahead if row in candidates]
            if len(agenda.ahead) < PREPARED_AHEAD:
                agenda.ahead += agenda.choose(np.setdiff1d(candidates, agenda.ahead), CHOSEN_AHEAD).tolist()
            for row in agenda.next_objects(PREPARED_AHEAD):
                if not self._stop.is_set():
                    self._prepare(guide, row)
            self._session.changed.wait(4 * SECONDS_BETWEEN_LOOKS)

    def _prepare(self, guide: ObjectGuide, row: int) -> None:
        with suppress(DamagedImageError):
            self._session.picture(row, (1, 1))
            if (outliner := guide.outliner) and not self._attempt("Outlining", partial(outliner.prepare, row)):
                guide.outliner = None
            self._session.shapes(row)

    def _learn(self, guide: ObjectGuide) -> None:
        session, options = self._session, self._session.options
        shared = options.model_dump(mode="json", include={"pretrained", "seed", "device", "cache_dir", "max_pixels"})
        frozen = {"backbone": options.backbone or foundation.BACKBONE, "tune_backbone": "none"}
        self._rounds = rounds = Rounds(session.task, session.out, shared | frozen)
        is_new = rounds.model.exists()
        while not self._stop.is_set():
            if is_new:
                guide.adopt(Model(rounds.model, device=options.device))
                guide.learnt, is_new = rounds.progress, False
            done = session.book.done()
            pictures = sum(bool(label.shapes) for label in done[TRAIN].values())
            if session.book.is_divided and rounds.is_due(pictures):
                session.write()
                with session.writing:
                    rounds.take_snapshot()
                    has_validation = session.writer.path_of(VAL).exists()
                is_new = self._attempt("Learning", partial(rounds.learn, pictures, has_validation))
            self._stop.wait(SECONDS_BETWEEN_LOOKS)

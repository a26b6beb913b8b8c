"""All labels as they stand: the folder's own, overlaid with the journal. Each change is on disk before it counts."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from treadle.data import scan
from treadle.data.sources import images
from treadle.errors import UserError
from treadle.labelling.folder import TRAIN, VAL, Folder
from treadle.labelling.journal import FORMAT_VERSION, Entry, Header, Journal
from treadle.labelling.labels import Label, class_name, is_done
from treadle.messages import count, log, some


class ConflictError(UserError):
    """Another tab has changed what an action is about."""


class LabelBook:
    """`labels` are in the order of their making. `revision` counts the entries, and `lock` guards all of it."""

    def __init__(self, task: str, folder: Folder, out: Path) -> None:
        self.folder, self.lock = folder, threading.RLock()
        self.labels = dict(folder.labels)
        self.classes = sorted({name for label in folder.labels.values() for name in label.classes()})
        self.validation = {name: None for name, side in folder.sides.items() if side == VAL}
        self.settled: set[str] = set()
        self.is_divided, self.revision = bool(self.validation), 0
        self._changes: dict[str, tuple[int, str]] = {}
        self._undoable = defaultdict[str, list[tuple[int, Entry]]](list)
        header = Header(FORMAT_VERSION, task, _way(out, folder.root))
        self._journal = Journal(out, header)
        if (stored := self._journal.header.task) != task:
            raise UserError(f"{out} has labels for {stored}. Choose another --out for {task}.")
        for entry in self._journal.entries():
            self._apply(entry)
        self._account_for_pictures(out, has_moved=self._journal.header.folder != header.folder)

    def require_current(self) -> None:
        if not self._journal.is_current():
            raise UserError(f"Another sitting has just added to {self._journal.path}. Run the command again.")

    def side_of(self, name: str) -> str:
        return VAL if name in self.validation else self.folder.sides.get(name, TRAIN)

    def done(self) -> dict[str, dict[str, Label]]:
        """Give each side's finished labels, of the pictures that are there."""
        sides = defaultdict[str, dict[str, Label]](dict)
        with self.lock:
            for name, label in self.labels.items():
                if label.state == "done" and name in self.folder.rows:
                    sides[self.side_of(name)][name] = label
        return sides

    def census(self) -> Counter[str]:
        return Counter(name for label in self.done()[TRAIN].values() for name in label.classes())

    def was_asked_for(self, name: str) -> bool:
        """Say whether a picture was labelled on the page, and so was perhaps no random choice."""
        return name in self._changes

    def record(self, tab: str, labels: Mapping[str, Label | None], seen: int, settled: str = "") -> None:
        """Give pictures new labels, unless another tab has changed one since the revision that this one has `seen`."""
        with self.lock:
            for name in labels:
                revision, author = self._changes.get(name, (0, tab))
                if revision > seen and author != tab:
                    raise ConflictError(f"{name} was changed in another tab, so this was not saved.")
            classes, changed = list(self.classes), dict[str, Label | None]()
            for name, label in labels.items():
                label = label and _with_known_classes(label, classes)
                changed |= {name: label} if label != self.labels.get(name) else {}
            findings = {settled: True} if settled and settled not in self.settled else {}
            if changed or findings:  # An action may come twice, if its answer was lost.
                self._commit(Entry(tab, changed, classes if classes != self.classes else None, settled=findings))

    def add_classes(self, tab: str, typed: list[str]) -> None:
        with self.lock:
            classes = list(self.classes)
            for name in typed:
                classes += [new] if (new := class_name(name, classes)) not in classes else []
            if classes != self.classes:
                self._commit(Entry(tab, classes=classes))

    def rename_class(self, tab: str, old: str, typed: str) -> None:
        """Rename a class. Under the name of another, it is merged with that one."""
        with self.lock:
            if old not in self.classes:
                raise ConflictError(f"There is no class {old} any more.")
            others = [name for name in self.classes if name != old]
            new = class_name(typed, others)
            classes = others if new in others else [new if name == old else name for name in self.classes]
            labels = {name: label.renamed({old: new}) for name, label in self.labels.items() if old in label.classes()}
            self._commit(Entry(tab, dict(labels), classes))

    def reserve(self, names: list[str]) -> None:
        """Set pictures aside for validation, for good."""
        with self.lock:
            if names or not self.is_divided:
                self._commit(Entry(validation=names))

    def undo(self, tab: str) -> list[str] | None:
        """Take back a tab's latest action, and return its pictures. None if it has none left."""
        with self.lock:
            if not self._undoable[tab]:
                return None
            revision, inverse = self._undoable[tab][-1]
            if any(self._changes[name][1] != tab for name in inverse.labels):
                raise ConflictError("That was changed in another tab since, so it cannot be undone here.")
            classes = inverse.classes
            if classes is not None:  # Another tab may have used a class that this action added.
                after = filter(None, (self.labels | inverse.labels).values())
                classes = list(dict.fromkeys([*classes, *(name for label in after for name in label.classes())]))
            self._commit(Entry(tab, inverse.labels, classes, settled=inverse.settled, undoes=revision))
            return list(inverse.labels)

    def _commit(self, entry: Entry) -> None:
        self._journal.append(entry)
        self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        self.revision += 1
        if entry.undoes:
            self._undoable[entry.tab].pop()
        elif entry.tab:
            self._undoable[entry.tab].append((self.revision, self._inverse(entry)))
        for name, label in entry.labels.items():
            self._changes[name] = self.revision, entry.tab
            if label is None:
                self.labels.pop(name, None)
            else:
                self.labels[name] = label
        if entry.classes is not None:
            self.classes = entry.classes
        if entry.validation is not None:
            self.validation, self.is_divided = self.validation | dict.fromkeys(entry.validation), True
        self.settled = {name for name in self.settled | entry.settled.keys() if entry.settled.get(name, True)}

    def _inverse(self, entry: Entry) -> Entry:
        labels = {name: self.labels.get(name) for name in entry.labels}
        settled = {name: name in self.settled for name in entry.settled}
        return Entry(labels=labels, classes=None if entry.classes is None else self.classes, settled=settled)

    def _account_for_pictures(self, out: Path, has_moved: bool) -> None:
        """Refuse labels that were made for another folder's pictures, and name those whose picture has gone."""
        made = {name: label for name, label in self.labels.items() if label.digest and is_done(label)}
        gone = [name for name in made if name not in self.folder.rows]
        present = ((name, label) for name, label in made.items() if name in self.folder.rows)
        paths = ((self.folder.paths[self.folder.rows[name]], label) for name, label in present)
        if has_moved and (len(gone) == len(made) > 0 or any(digest_of(path) != label.digest for path, label in paths)):
            raise UserError(f"{out} has the labels of other pictures than {self.folder.root}. Choose another --out.")
        if gone:
            log.warning(f"{count(len(gone), 'labelled picture')} cannot be found, and will be left out: {some(gone)}.")
        # The folder's own labels may have gained a class since the journal last listed them.
        used = (name for label in self.labels.values() for name in label.classes())
        self.classes = list(dict.fromkeys([*self.classes, *used]))


def digest_of(path: Path) -> str:
    return f"{scan.digest([images.read(path)]):016x}"


def _with_known_classes(label: Label, classes: list[str]) -> Label:
    """Spell a label's classes as they are known, and add any new ones to `classes`."""
    spellings = {}
    for typed in dict.fromkeys(label.classes()):
        spellings[typed] = name = class_name(typed, classes)
        classes += [name] * (name not in classes)
    return label.renamed(spellings)


def _way(out: Path, root: Path) -> str:
    try:
        return Path(os.path.relpath(root.resolve(), out.resolve())).as_posix()
    except ValueError:  # It is on another drive.
        return root.resolve().as_posix()

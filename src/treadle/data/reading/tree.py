"""A dataset's files as a reader sees them, and the log of what it made of them."""

import logging
import operator
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path

from treadle import files, own_files
from treadle.data import text
from treadle.data.context import DataContext
from treadle.data.formats.folders import name_within
from treadle.data.reading import mask_names
from treadle.data.reading.disk import Disk, EntryKind
from treadle.data.samples import UNSPLIT, Skips, portable
from treadle.data.sources import images
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.images import DamagedImageError
from treadle.data.splits import SPLIT_NAMES
from treadle.errors import UserError
from treadle.messages import log

IMAGE_FOLDERS = frozenset(["images", "image", "imgs", "img", "jpegimages"])
MOST_DEPTH = 100
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, DamagedImageError)
"""What going through parsed content raises, where that lacks a field or has one of another type."""


@dataclass
class ReadingLog:
    """`read` has the files that were used besides the samples, and `aside` those that were rightly left unused.

    `oddities` has the first error about each sample whose annotation was passed over, wholly or in part.
    """

    read: dict[str, None] = field(default_factory=dict)
    aside: set[str] = field(default_factory=set)
    skipped: dict[str, str] = field(default_factory=dict)
    faults: list[tuple[str, str]] = field(default_factory=list)
    messages: dict[str, int] = field(default_factory=dict)
    oddities: dict[str, str] = field(default_factory=dict)

    def absorb(self, other: "ReadingLog") -> None:
        self.read |= other.read
        self.aside |= other.aside
        self.skipped |= other.skipped
        self.faults += other.faults
        self.messages |= other.messages
        self.oddities |= other.oddities

    def tell(self, skips: Skips) -> None:
        for message, level in self.messages.items():
            log.log(level, message)
        for path, fault in self.faults:
            skips.note(Path(path), fault)
        for path, reason in self.skipped.items():
            skips.add(Path(path), reason)


class Tree:
    """The files under `source`, or beside it where it is a file. `split_names` adds to the usual names of splits.

    A reader takes every file through the tree, and tells it what is left out. So the account of the files is whole, and
    the listing can be remembered until one of them changes.
    """

    def __init__(self, source: Path, context: DataContext, split_names: Collection[str] = ()) -> None:
        self.source, self.context, self.is_folder = source, context, source.is_dir()
        self.root = source if self.is_folder else source.parent
        self.asked_splits = {name.casefold() for name in split_names}
        self.split_names = SPLIT_NAMES | self.asked_splits
        self.disk, self.ledger = Disk(), ReadingLog()
        self._outside: list[Path] = []
        self._searched: set[Path] = set()
        self._written = defaultdict[Path, set[str]](set)
        self._folder_names: dict[str, str] = {}

    def visible(self, folder: Path) -> dict[str, EntryKind]:
        """List what is in a folder, less Treadle's own outputs. Labels count as data only if DATA is their folder."""
        if folder not in self._searched:
            self._searched.add(folder)
            self.disk.watch(folder / own_files.LEDGER)
            for path in own_files.written_in(folder, labels_too=folder != self.root):
                self._written[path.parent].add(path.name)
        entries, written = self.disk.entries(folder), self._written.get(folder)
        return {name: kind for name, kind in entries.items() if name not in written} if written else entries

    def subfolders(self, folder: Path) -> list[Path]:
        paths = (folder / name for name, kind in self.visible(folder).items() if kind == "folder")
        return [path for path in paths if not self._is_output(path)]

    def _is_output(self, folder: Path) -> bool:
        return own_files.is_output_folder(self.disk.entries(folder))

    def walk(self, folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, str]]:
        """Yield the folder and name of each file at any depth. Links are followed, but never in a circle."""
        entries = self.visible(folder)
        if (real := folder.resolve()) in above or (above and self._is_output(folder)):
            return
        if len(above) > MOST_DEPTH:
            raise UserError(f"{self.root} has folders more than {MOST_DEPTH} levels deep. Flatten them.")
        for name, kind in entries.items():
            if kind == "folder":
                yield from self.walk(folder / name, (*above, real))
            elif kind == "file" or suffix_of(name) in images.SUFFIXES:  # The scan says why it is no picture.
                yield folder, name

    @cached_property
    def _by_suffix(self) -> dict[str, list[tuple[int, Path, str]]]:
        found = defaultdict(list)
        for number, (folder, name) in enumerate(
            file for root in [self.root, *self._outside] for file in self.walk(root)
        ):
            found[suffix_of(name)].append((number, folder, name))
        return found

    def with_suffix(self, *suffixes: str) -> list[Path]:
        found = sorted(file for suffix in suffixes for file in self._by_suffix.get(suffix, ()))
        return [folder / name for _, folder, name in found]

    def candidates(self, *suffixes: str) -> list[Path]:
        """Return the files of these kinds that may be the annotations: only DATA itself, where that is a file."""
        return (
            self.with_suffix(*suffixes) if self.is_folder else [self.source] * (self.source.suffix.lower() in suffixes)
        )

    @cached_property
    def pictures(self) -> list[Path]:
        """The images that are not masks of others."""
        return [path for path in self.images if str(path) not in self.masks] if self.masks else self.images

    @cached_property
    def masks(self) -> dict[str, str]:
        """The location of each image that is the mask of another, with the stem of that one."""

        def peek(location: str) -> bytes:
            return self.disk.read(Path(location))

        files = ((folder, name) for _, folder, name in chain(*(self._by_suffix.get(s, ()) for s in images.SUFFIXES)))
        return mask_names.find_masks(self.root, files, peek, self.context.max_pixels)

    @cached_property
    def images(self) -> list[Path]:
        """Those in the tree. One that holds annotations alone may have them in a folder beside it."""
        if inside := self.with_suffix(*images.SUFFIXES):
            return inside
        parent = Path(os.path.normpath(self.root / ".."))
        beside = [
            name for name in self.disk.entries(parent) if name.casefold() in IMAGE_FOLDERS or self.split_in([name])
        ]
        found = (file for name in beside for file in self.walk(parent / name))
        return [folder / name for folder, name in found if suffix_of(name) in images.SUFFIXES]

    def include(self, folder: Path) -> None:
        """Take in a folder elsewhere, which one of the dataset's files points to."""
        if not any(is_within(folder, root) for root in [self.root, *self._outside]):
            self._outside = [*(root for root in self._outside if not is_within(root, folder)), folder]
            for stale in ("_by_suffix", "images", "masks", "pictures"):
                vars(self).pop(stale, None)

    def name(self, path: Path) -> str:
        """Return the path within the dataset, as it is on every machine."""
        folder, name = os.path.split(path)
        if (known := self._folder_names.get(folder)) is None:
            base = self._unpacked if Path(folder).is_relative_to(self._unpacked) else self.root
            known = self._folder_names[folder] = name_within(base, Path(folder))
        return portable(name) if known == "." else f"{known}/{portable(name)}"

    def folders_of(self, path: Path) -> list[str]:
        return self.name(path).split("/")[:-1]

    def split_in(self, words: Iterable[str]) -> str:
        """Return the first word that names a split, perhaps with a year after it."""
        for word in map(str.casefold, words):
            for name in (word, re.sub(r"(19|20)\d\d$", "", word)):
                if name in self.split_names:
                    return name
        return UNSPLIT

    def split_of(self, path: Path) -> str:
        """Return the split that one of the file's folders is named after, as `val2017` and `obj_train_data` are."""
        folders = self.folders_of(path)
        return self.split_in(folders) or self.split_in(word for name in folders for word in words_of(name))

    def split_annotated_by(self, path: Path) -> str:
        """Return the split that a file of annotations is named after, or lies in."""
        return self.split_in(words_of(path.stem)) or self.split_of(path) if self.is_folder else UNSPLIT

    def use(self, path: Path) -> None:
        self.ledger.read[str(path)] = None

    def read(self, path: Path) -> bytes:
        self.use(path)
        return self.disk.read(path)

    def text(self, path: Path) -> str:
        return self.decoded(self.read(path), path)

    def decoded(self, content: bytes, path: Path) -> str:
        return text.decode(content, path, self.context.encoding)

    def lines(self, path: Path) -> list[str]:
        """Read the lines that are neither blank nor comments."""
        lines = (line.strip() for line in self.text(path).splitlines())
        return [portable(line) for line in lines if line and not line.startswith("#")]

    @contextmanager
    def trial(self) -> Iterator[ReadingLog]:
        """Keep a separate log for a while.

        For reading what may turn out to be no part of the dataset. Nothing counts unless the ledger is absorbed.
        """
        kept, self.ledger = self.ledger, ReadingLog()
        try:
            yield self.ledger
        finally:
            self.ledger = kept

    @cached_property
    def _unpacked(self) -> Path:
        return self.context.cache.folder.absolute() / f"unpacked-{fingerprint([self.root.resolve()])}"

    def unpack(self, container: Path, name: str, content: bytes) -> Path:
        """Write a picture that is stored inside another file, as a file of its own in the cache."""
        path = self._unpacked / self.name(container) / name
        with files.writing(path):
            if not path.is_file() or path.read_bytes() != content:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        self.disk.watch(path)
        return path

    def skip(self, path: Path, reason: str) -> None:
        self.ledger.skipped[str(path)] = reason

    def note(self, path: Path, fault: str) -> None:
        self.ledger.faults.append((str(path), fault))

    def skip_odd(self, path: Path, problem: str) -> None:
        """Skip a file for a problem that stops the reading if many files have one."""
        self.ledger.oddities.setdefault(str(path), problem)
        self.skip(path, problem.removesuffix("."))

    @contextmanager
    def skipping(self, path: Path) -> Iterator[None]:
        """Skip a file if what annotates it cannot be read."""
        try:
            yield
        except UserError as error:
            self.skip_odd(path, str(error))

    @contextmanager
    def dropping_shape(self, picture: Path, where: object) -> Iterator[None]:
        """Leave out one shape of a picture if it lacks a field, or has one of another type. `where` it is written."""
        try:
            yield
        except MALFORMED as error:
            problem = describe_malformed(error)
            self.ledger.oddities.setdefault(str(picture), f"{where}: {problem}. Correct it.")
            self.note(picture, f"shape left out, because {problem}")

    def set_aside(self, paths: Iterable[Path]) -> None:
        """Set files aside.

        These files are known, and no part of what this job learns. They are counted, and cause no refusal.
        """
        self.ledger.aside.update(map(str, paths))

    def say(self, message: str) -> None:
        self.ledger.messages[message] = logging.INFO

    def warn(self, message: str) -> None:
        self.ledger.messages[message] = logging.WARNING


def describe_malformed(problem: object) -> str:
    return f"an entry lacks {problem}" if isinstance(problem, KeyError) else str(problem)


def suffix_of(name: str) -> str:
    """Return a name's suffix in lower case, and without the cost of a Path."""
    return name[dot:].lower() if (dot := name.rfind(".")) > 0 else ""


def prefix_of(folder: Path) -> str:
    """Return the text with which the path of each of its files begins."""
    return str(folder / "_")[:-1]


def words_of(name: str) -> list[str]:
    return re.split(r"[_.\- ]+", name.casefold())


def is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))  # noqa: PTH100 - links stay as they are.


def nearest_to(folder: Path, paths: list[Path]) -> list[Path]:
    """Pick the paths in the folder or the closest one above it, or else those that share most of its path."""

    def nearness(path: Path) -> tuple[int, bool]:
        return common_length(folder.parts, path.parent.parts), folder.is_relative_to(path.parent)

    best = max(map(nearness, paths), default=None)
    return [path for path in paths if nearness(path) == best]


def common_length(first: Sequence[str], second: Sequence[str]) -> int:
    """Count the parts that both begin with."""
    return sum(takewhile(bool, map(operator.eq, first, second)))

"""A dataset's files by name, for layouts in which annotations refer to images kept somewhere near."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from treadle.data.formats.folders import files_under, name_within, subfolders
from treadle.data.formats.tables import read_text
from treadle.data.samples import UNSPLIT, Sample, Target, folded, portable
from treadle.data.sources import images
from treadle.data.splits import SPLIT_NAMES

IMAGE_FOLDERS = ("images", "jpegimages")


class Tree:
    """The files under `source`, or beside it where it is a file. `split_names` adds to the usual names of splits."""

    def __init__(self, source: Path, split_names: Collection[str] = ()) -> None:
        self.source = source
        self.root = source if source.is_dir() else source.parent
        self.files = list(files_under(self.root, lambda _: True))
        self._split_names = SPLIT_NAMES | {name.casefold() for name in split_names}

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def named(self, *names: str) -> Path | None:
        """The shallowest file that has one of these lower-case names."""
        found = (path for path in self.files if path.name.lower() in names)
        return min(found, key=lambda path: (len(path.parts), names.index(path.name.lower())), default=None)

    def name(self, path: Path) -> str:
        return name_within(self.root, path)

    def split_in(self, words: Iterable[str]) -> str:
        """The first word that names a split, perhaps with a year after it."""
        for word in map(str.casefold, words):
            for name in (word, re.sub(r"(19|20)\d\d$", "", word)):
                if name in self._split_names:
                    return name
        return UNSPLIT

    def split_of(self, path: Path) -> str:
        """The split that one of the file's folders is named after, as `val2017` and `obj_train_data` are."""
        folders = self.name(path).split("/")[:-1]
        return self.split_in(folders) or self.split_in(word for name in folders for word in words_of(name))

    @cached_property
    def images(self) -> list[Path]:
        """The images in the tree. One that holds annotations alone may have them in a folder beside it."""
        if inside := self.with_suffix(*images.SUFFIXES):
            return inside
        beside = subfolders(Path(os.path.normpath(self.root / "..")))
        folders = [f for f in beside if f.name.casefold() in IMAGE_FOLDERS or self.split_in([f.name])]
        return [path for f in folders for path in files_under(f, lambda p: p.suffix.lower() in images.SUFFIXES)]


class Index:
    """Finds the file that a name refers to, whatever its extension, letter case and leading folders."""

    def __init__(self, tree: Tree, paths: Iterable[Path]) -> None:
        self._tree = tree
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        for path in paths:
            self._by_stem[folded(path.stem)].append(path)

    def find(self, written: str, near: Path, split: str = UNSPLIT) -> Path | None:
        """Of several files with the stem of `written`, the one whose folders best match it, `split` and `near`."""
        reference = PureWindowsPath(written)
        candidates = self._by_stem.get(folded(reference.stem), [])
        if len(candidates) < 2:
            return next(iter(candidates), None)

        def likeness(path: Path) -> tuple[int, bool, int]:
            parts = set(map(folded, path.parts))
            return (
                len(parts & set(map(folded, reference.parts))),
                self._tree.split_of(path) == (split or self._tree.split_of(near)),
                len(parts & set(map(folded, near.parts))),
            )

        return max(candidates, key=likeness)


def words_of(name: str) -> list[str]:
    return re.split(r"[_.\- ]+", name.casefold())


def lines_of(path: Path) -> list[str]:
    """The lines that are neither blank nor comments."""
    lines = (line.strip() for line in read_text(path).splitlines())
    return [portable(line) for line in lines if line and not line.startswith("#")]


def by_split(samples: Iterable[tuple[str, Sample[Target]]]) -> dict[str, list[Sample[Target]]]:
    """Samples in order of name, so that the order in which a layout lists them does not matter."""
    splits: dict[str, list[Sample[Target]]] = {}
    for split, sample in sorted(samples, key=lambda pair: pair[1].name):
        splits.setdefault(split, []).append(sample)
    return splits


def listed_splits(tree: Tree, lists: Sequence[Path]) -> dict[str, list[str]]:
    """The names in each of the list files that is called after a split."""
    return {split: lines_of(path) for path in lists if (split := tree.split_in([path.stem]))}

"""Finding the file that a name means, without ever taking a namesake for it.

1. In a table, a name that is a path to a file means that file: `follow_paths`.
2. Otherwise its candidates are the files of that stem, in the folders that the name ends in: `Index.candidates`.
3. Annotations tell several candidates apart by the folder that is home to their list: `Index.find`.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from treadle.data.reading.tree import IMAGE_FOLDERS, Tree, common_length, suffix_of
from treadle.data.samples import UNSPLIT, fold_case
from treadle.data.splits import role

# Folders that say what kind of file they hold, and nothing of which pictures.
GENERIC = IMAGE_FOLDERS | {"", ".", "..", "data", "annotations", "annotation", "labels", "label", "masks", "mask"}
COMPANIONS = re.compile(
    r"(?<![a-z])(masks?|segmentation\w*|segs?|labels?|annotations?|gt(fine|coarse)?|trimaps?|panoptic|stuff\w*|depths?|"
    r"disparity|flow|normals|thumb(nail)?s|vis|viz|visuali[sz]\w+|previews?|overlays?|crops)(?![a-z])",
    re.IGNORECASE,
)
"""Folders of pictures that were made from the photos."""

LONGEST_PATH, NAMES_PROBED = 4096, 200

FolderNames = tuple[str, ...]


class NameList(NamedTuple):
    """Names that one file, or one folder of files, gives. `near` is that file, or one of those."""

    written: Sequence[str]
    near: Path
    split: str = UNSPLIT


class Unfound(NamedTuple):
    """`rivals` are files that the name fits equally well."""

    rivals: tuple[Path, ...] = ()

    def __str__(self) -> str:
        return f"could be {' or '.join(map(str, self.rivals[:2]))}" if self.rivals else "is missing"

    def skip_sidecar(self, tree: Tree, path: Path) -> None:
        """Skip a file whose picture was not found.

        Pictures that the file may be about are not known to be empty scenes either.
        """
        tree.skip(path, f"its image {self}")
        for rival in self.rivals:
            tree.skip(rival, f"{path.name} may annotate it or a namesake")


class _Closeness(NamedTuple):
    """How close a folder is to a list of names. The first of these that differs between two folders decides."""

    written_folders: int
    split: int
    nearness: int
    has_the_extension: bool
    has_photos: int


class _Match(NamedTuple):
    """Where several names lead to one file, the greatest match has it."""

    at_home: bool
    closeness: _Closeness
    exactness: tuple[bool, bool]
    path: Path


@dataclass(eq=False)
class _Folder:
    parts: FolderNames
    role: str
    by_stem: dict[str, list[Path]] = field(default_factory=dict)
    suffixes: set[str] = field(default_factory=set)

    @property
    def has_photos(self) -> int:
        """0 for a folder of masks or previews, 2 for one that is named for images, and 1 for any other."""
        return 0 if any(map(COMPANIONS.search, self.parts)) else 1 + (not IMAGE_FOLDERS.isdisjoint(self.parts))

    def mirrors(self, other: "_Folder") -> bool:
        """Return whether the two use the same names, so that a name alone does not tell their pictures apart."""
        smaller, larger = sorted((self.by_stem, other.by_stem), key=len)
        return 4 * sum(stem in larger for stem in smaller) >= len(smaller)


class Index:
    """A name may have another extension, letter case or leading folders than its file, since datasets get moved."""

    def __init__(self, tree: Tree, paths: Iterable[Path]) -> None:
        self._tree = tree
        self._homes: defaultdict[str, list[_Folder]] = defaultdict(list)
        self._by_ending: defaultdict[FolderNames, list[_Folder]] = defaultdict(list)
        folders: dict[str, _Folder] = {}
        for path in paths:
            parent, name = os.path.split(path)
            if (folder := folders.get(parent)) is None:
                folder = folders[parent] = _Folder(self._parts(path), role(tree.split_of(path)))
                for start in range(len(folder.parts)):
                    self._by_ending[folder.parts[start:]].append(folder)
            stem = fold_case(name).removesuffix(suffix := suffix_of(name))
            if stem not in folder.by_stem:
                self._homes[stem].append(folder)
            folder.by_stem.setdefault(stem, []).append(path)
            folder.suffixes.add(suffix)
        self._folders = {folder.parts: folder for folder in folders.values()}
        self._suffixes = {suffix for folder in folders.values() for suffix in folder.suffixes}
        self._unpadded = {stem.lstrip("0"): stem for stem in self._homes if stem.isdigit()}

    def knows(self, written: str) -> bool:
        return self._stem(written.replace("\\", "/").rpartition("/")[2], lenient=False) in self._homes

    def candidates(self, written: str) -> list[Path]:
        """List the files that a name could mean, from the name alone."""
        folder, _, name = written.replace("\\", "/").rpartition("/")
        parts, stem = _split(folder), self._stem(name, lenient=False)
        homes = self._homes.get(stem, [])
        if named := self._named_by(parts):
            homes = [home for home in named if stem in home.by_stem]
        elif not GENERIC.issuperset(parts):
            homes = [home for home in homes if common_length(parts[::-1], home.parts[::-1]) == len(home.parts)]
        paths = [path for home in homes for path in home.by_stem[stem]]
        return [path for path in paths if path.name == name] or paths

    def neighbours(self, paths: Iterable[Path]) -> int:
        """Count how many files there are in the folders of these."""
        return sum(
            len(self._folders[parts].by_stem) for parts in set(map(self._parts, paths)) if parts in self._folders
        )

    def find(self, names: NameList) -> list[Path | Unfound]:
        return self.find_all([names])[0]

    def find_all(self, lists: Sequence[NameList], exclusive: bool = False) -> list[list[Path | Unfound]]:
        """Find the file for each name. Where several names lead to one, those that fit it worse are missing.

        That holds across the lists only if they are `exclusive`, as files for one picture each are.
        """
        found = [self._matches(names) for names in lists]
        overall = _best(match for matches in found for match in matches) if len(found) > 1 else {}

        def settled(matches: list[_Match | Unfound]) -> Iterator[Path | Unfound]:
            best_in_list = _best(matches)
            for match in matches:
                if isinstance(match, _Match):
                    best = (overall if overall and (exclusive or not match.at_home) else best_in_list)[match.path]
                    yield match.path if match == best else Unfound()
                else:
                    yield match

        return [list(settled(matches)) for matches in found]

    def for_sidecars(self, stems: dict[Path, str]) -> dict[Path, Path | Unfound]:
        """Find the picture of each file that annotates just one, whose name without folders `stems` gives."""
        by_folder = defaultdict(list)
        for path in stems:
            by_folder[path.parent].append(path)
        lists = [NameList([stems[path] for path in paths], paths[0]) for paths in by_folder.values()]
        found = zip(by_folder.values(), self.find_all(lists, exclusive=True), strict=True)
        pictures = {path: picture for paths, matches in found for path, picture in zip(paths, matches, strict=True)}
        return {path: pictures[path] for path in stems}

    def for_named_sidecars(self, inner_names: dict[Path, str]) -> dict[Path, Path | Unfound]:
        """Find the picture of each file that annotates one.

        For such files that also name their picture. That comes second, as it goes stale when files are renamed.
        """

        def own_name(path: Path, inner: str) -> str:
            suffix = suffix_of(inner)  # It tells a.jpg from a.png.
            agrees = suffix in self._suffixes and fold_case(inner).endswith(fold_case(path.stem) + suffix)
            return path.stem + inner[-len(suffix) :] if agrees else path.stem

        found = self.for_sidecars({path: own_name(path, inner) for path, inner in inner_names.items()})
        taken = set(found.values())
        lost = {path: inner for path, inner in inner_names.items() if inner and not isinstance(found[path], Path)}
        return found | {path: picture for path, picture in self.for_sidecars(lost).items() if picture not in taken}

    def _matches(self, names: NameList) -> list[_Match | Unfound]:
        by_folder: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for number, written in enumerate(names.written):
            folder, _, name = written.replace("\\", "/").rpartition("/")
            by_folder[folder][number] = name
        written_parts = {folder: _split(folder) for folder in by_folder}
        # A folder that is not there does not stand for another one that the same list names.
        named = {folder for parts in written_parts.values() for folder in self._named_by(parts)}
        found: dict[int, _Match | Unfound] = {}
        for folder, members in by_folder.items():
            parts = written_parts[folder]
            is_stale = not GENERIC.issuperset(parts) and not self._named_by(parts)
            matches = list(self._within(parts, list(members.values()), names, named if is_stale else set()))
            if is_stale and any(isinstance(match, _Match) and not match.closeness.written_folders for match in matches):
                self._tree.note(names.near, "folder that is not there, whose pictures were found by their names alone")
            found.update(zip(members, matches, strict=True))
        return [found[number] for number in range(len(found))]

    def _within(
        self, written: FolderNames, members: list[str], names: NameList, taken: set[_Folder]
    ) -> Iterator[_Match | Unfound]:
        """Find the files for names that were all written with the same folders.

        Their home is the closest folder that has a fair part of them. No file comes from a folder that mirrors it.
        """
        stems, named = [self._stem(name) for name in members], self._named_by(written)
        holders = [[f for f in named if stem in f.by_stem] if named else self._homes.get(stem, []) for stem in stems]
        held = Counter(folder for folders in holders for folder in folders)
        closeness = self._rate((folder for folder in held if folder not in taken), written, members, names)
        most = max((held[folder] for folder in closeness), default=0)

        def rank(folder: _Folder) -> tuple[_Closeness, int]:
            return closeness[folder], held[folder]

        well_filled = (folder for folder in closeness if 4 * held[folder] >= most)
        home = max(well_filled, key=rank, default=None)
        no_closer = (folder for folder in closeness if home and closeness[folder] <= closeness[home])
        mirrors = {folder for folder in no_closer if home and folder is not home and folder.mirrors(home)}
        for name, stem, folders in zip(members, stems, holders, strict=True):
            ranked = sorted((folder for folder in folders if folder in closeness), key=rank, reverse=True)
            tied = [f for f in ranked[1:2] if closeness[f] == closeness[ranked[0]] and 2 * held[f] > held[ranked[0]]]
            if tied:
                yield Unfound((tied[0].by_stem[stem][0], ranked[0].by_stem[stem][0]))
            elif not ranked or ranked[0] in mirrors:
                yield Unfound()
            else:
                yield _among(ranked[0].by_stem[stem], name, ranked[0] is home, closeness[ranked[0]])

    def _rate(
        self, folders: Iterable[_Folder], written: FolderNames, members: list[str], names: NameList
    ) -> dict[_Folder, _Closeness]:
        """Say how close each folder is to a list, but for those that cannot be meant."""
        near, suffixes = self._parts(names.near), set(map(suffix_of, members))
        split = role(names.split or self._tree.split_of(names.near))
        return {
            folder: _Closeness(
                written_folders=len({*written} & {*folder.parts}),
                split=(folder.role == split) + (folder.role in (split, split or "train")),
                nearness=len({*near} & {*folder.parts} - GENERIC) + (folder.parts == near),
                has_the_extension=not suffixes.isdisjoint(folder.suffixes),
                has_photos=folder.has_photos,
            )
            for folder in folders
            if not self._has_better_twin(folder, {*written, *near})
        }

    def _named_by(self, written: FolderNames) -> list[_Folder]:
        """Find the folders that a written path ends in.

        A name that gives a folder of the dataset means that folder, whatever the others hold.
        """
        endings = (written[start:] for start in range(len(written)) if not GENERIC.issuperset(written[start:]))
        return next((self._by_ending[ending] for ending in endings if ending in self._by_ending), [])

    def _has_better_twin(self, folder: _Folder, hints: set[str]) -> bool:
        """Say whether a folder has a twin that suits the hints better.

        As `images/train` has in `images/val`, for labels in `labels/val`, if the two use the same names.
        """
        parts = folder.parts
        twins = (
            self._folders.get((*parts[:place], hint, *parts[place + 1 :]))
            for hint in hints - GENERIC - {*parts}
            for place, part in enumerate(parts)
            if part not in hints
        )
        return any(twin and not twin.by_stem.keys().isdisjoint(folder.by_stem.keys()) for twin in twins)

    def _stem(self, name: str, lenient: bool = True) -> str:
        """Return a name without its extension.

        A dot need not begin an extension, and a spreadsheet drops the zeros that a number begins with.
        """
        whole, suffix = fold_case(name), suffix_of(name)
        if whole in self._homes and suffix not in self._suffixes:
            return whole
        if whole.isdigit() and not whole.startswith("0" * 2):
            return self._unpadded.get(whole.lstrip("0"), whole)
        is_extension = suffix in self._suffixes or (lenient and suffix[1:2].isalpha())
        return whole.removesuffix(suffix) if is_extension else whole

    def _parts(self, path: Path) -> FolderNames:
        return tuple(fold_case(part) for part in self._tree.folders_of(path) if part != "..")


def follow_paths(tree: Tree, bases: Sequence[Path], written: Sequence[str], to_folders: bool) -> list[Path | None]:
    """Take names as paths from the one of `bases` that has most of them."""

    def follow(base: Path, name: str) -> Path | None:
        path = tree.disk.locate(base, name) if 0 < len(name) < LONGEST_PATH else None
        return path if path and (to_folders or tree.disk.kind(path) != "folder") else None

    def shares_names(first: Path, second: Path) -> bool:
        return any(map(suffix_of, tree.disk.entries(first).keys() & tree.disk.entries(second)))

    probed = written[:: 1 + len(written) // NAMES_PROBED]
    hits = Counter(base for base in bases for name in probed if follow(base, name))
    ranked = [base for base, _ in hits.most_common()]
    # Another base serves too, unless it has namesakes.
    used = ranked[:1] + [base for base in ranked[1:] if not shares_names(ranked[0], base)]
    return [next(filter(None, (follow(base, name) for base in used)), None) for name in written]


def _split(folder: str) -> FolderNames:
    return tuple(part for part in fold_case(folder).split("/") if part not in ("", ".", ".."))


def _among(paths: list[Path], name: str, at_home: bool, closeness: _Closeness) -> _Match | Unfound:
    """Choose among a picture's files.

    Of files that differ only in extension or letter case, the one that is spelt as `name` is.
    """
    ranked = sorted(((fold_case(p.name) == fold_case(name), name in (p.name, p.stem)), p) for p in paths)
    if len(ranked) > 1 and ranked[-1][0] == ranked[-2][0]:
        return Unfound((ranked[-2][1], ranked[-1][1]))
    return _Match(at_home, closeness, *ranked[-1])


def _best(matches: Iterable[_Match | Unfound]) -> dict[Path, _Match]:
    best: dict[Path, _Match] = {}
    for match in matches:
        if isinstance(match, _Match) and match > best.setdefault(match.path, match):
            best[match.path] = match
    return best

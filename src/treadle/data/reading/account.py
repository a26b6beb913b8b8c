"""Counting the files that no reader took, naming formats that are not read, and refusing a misreading."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from treadle.data.listing import OnDisk, Samples
from treadle.data.reading.index import COMPANIONS
from treadle.data.reading.tree import Tree, prefix_of, suffix_of
from treadle.data.samples import Dataset, Unused, fold_case
from treadle.data.sources import images
from treadle.data.sources.clips import VIDEO_SUFFIXES
from treadle.data.splits import role
from treadle.errors import UserError
from treadle.messages import count, some

UNPACK, AS_COCO, AS_PICTURES = "Unpack it", "Export the dataset as COCO", "Convert the pictures to PNG"
AS_FOLDERS = "Write its pictures out as files"
UNOFFERED_SUFFIXES = {
    suffix: (kind, remedy)
    for suffixes, kind, remedy in [
        (".zip .tar .tgz .gz .7z .rar", "an archive", UNPACK),
        (".tfrecord .tfrecords .tfrec .record", "TFRecord", AS_FOLDERS),
        (".mdb", "LMDB", AS_FOLDERS),
        (".h5 .hdf5", "HDF5", AS_FOLDERS),
        (".arrow", "Arrow", "Save it as Parquet"),
        (".npy .npz", "NumPy's format", "Save pictures and masks as PNG, and labels as CSV"),
        (".pkl .pickle", "a pickle", "Save its labels as CSV"),
        (".mat", "MATLAB's format", "Save its labels as CSV, or its masks as PNG"),
        (".xls .xlsb .ods .numbers", "a spreadsheet of another kind than .xlsx", "Save it as .xlsx or CSV"),
        (".geojson .shp", "a map layer", AS_COCO),
        (".dcm .dicom", "DICOM", AS_PICTURES),
        (".nii .mha .nrrd", "a medical volume", AS_PICTURES),
        (".svs .ndpi .czi", "a microscope's format", AS_PICTURES),
        (".cr2 .cr3 .nef .arw .dng", "a camera's raw format", AS_PICTURES),
        (".jxl", "JPEG XL", AS_PICTURES),
        (".exr .psd .svg", "a kind of picture", AS_PICTURES),
    ]
    for suffix in suffixes.split()
}
NUMBER = r"-?[\d.]+"
BY_CONTENT = {
    ".json": {
        "VGG Image Annotator's JSON": r'"shape_attributes"|"_via_',
        "Supervisely's JSON": r'"classTitle"',
        "Create ML's JSON": r'(?s)\A\[.*"annotations".*"coordinates"',
        "Datumaro's JSON": r'(?s)"items".*"label_id"',
        "BDD100K's JSON": r'"box2d"|"poly2d"',
        "COCO's panoptic format": r'"segments_info"',
        "VoTT's JSON": r'(?s)"asset".*"regions"',
    },
    ".xml": {"CVAT for video": r"<track\s", "LabelMe's XML": r"<pt>"},
    ".txt": {
        "KITTI's format": rf"\A[A-Za-z_]+( {NUMBER}){{14}}",
        "DOTA's format": rf"(?m)^({NUMBER} ){{8}}[A-Za-z]",
        "VisDrone's format": r"\A(\d+,){7}\d,?\s",
        "MOTChallenge's format": rf"\A\d+,-?\d+(,{NUMBER}){{7,8}}\s",
    },
}
FILES_OPENED = 20

ANNOTATION_SUFFIXES = frozenset(
    [".json", ".jsonl", ".xml", ".txt", ".csv", ".tsv", ".xlsx", ".parquet", ".yaml", ".yml", ".names", ".lst", ".rec",
     ".bin"]
)  # fmt: skip
PICTURE, VIDEO = "picture", "video"
PROSE = re.compile(r"readme|licen[cs]e|copying|citation|changelog|requirements", re.IGNORECASE)
# Such pictures come without labels, and such files name pictures without labelling them.
UNLABELLED = re.compile(
    r"(?<![a-z])(test(ing)?|unlabell?ed|pred(ict(ions?)?)?|inference|query)(?![a-z])", re.IGNORECASE
)
NO_LABELS = re.compile(
    r"submission|(?<![a-z])(exclu|ignor|remov|skip|reject)|(?<![a-z])(notes?|info|credits?|sources?|attributions?|"
    r"black_?list|bad|dupe?s?|duplicates?|logs?|summary|results?)(?![a-z])|(check|\d)sums?",
    re.IGNORECASE,
)
SPLITTING = re.compile(
    r"(?<![a-z])(val|valid|validation|test|testing)(?![a-z])|split|partition|testlist", re.IGNORECASE
)
LABELS_NAME = re.compile(r"label|class|annotation|truth|target|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
CLASS_FOLDERS = "class folders"
FILES_OPENED_PER_FOLDER = 20

Groups = dict[tuple[Path, str], list[str]]
"""File names by their folder and kind."""


def name_unoffered(tree: Tree, by_suffix: bool = True) -> str:
    """Write sentences on the first such file under DATA, or nothing."""
    for suffix, patterns in BY_CONTENT.items():
        paths = tree.candidates(suffix)
        for path in islice(paths, 0, None, 1 + len(paths) // FILES_OPENED):
            try:
                glimpse = tree.disk.glimpse(path)[:4096]
            except UserError:
                continue
            for kind, pattern in patterns.items():
                if re.search(pattern, glimpse):
                    return f"{path} is in {kind}, which Treadle does not read. {AS_COCO}."
    for path in tree.candidates(*UNOFFERED_SUFFIXES) if by_suffix else ():
        kind, remedy = UNOFFERED_SUFFIXES[suffix_of(path.name)]
        return f"{path} is {kind}, which Treadle does not read. {remedy}."
    return ""


class FileAccount:
    """What became of each file under DATA."""

    def __init__(self, tree: Tree, dataset: Dataset[Any]) -> None:
        self._tree, self._dataset, ledger = tree, dataset, tree.ledger
        listed = [Samples.of(samples) for samples in dataset.splits.values()]
        self._samples = {
            place for samples in listed if isinstance(samples.files, OnDisk) for place in samples.locations()
        }
        self._packed = sum(len(samples) for samples in listed if not isinstance(samples.files, OnDisk))
        self._unused: Groups = defaultdict(list)
        self._has_clips = any(suffix_of(place) in VIDEO_SUFFIXES for place in self._samples)
        for folder, prefix, names in _by_folder(tree):
            # A clip may be a folder of frames, and optical flow has folders inside that.
            is_clip = str(folder) in self._samples or str(folder.parent) in self._samples
            self._has_clips |= is_clip
            for name in names:
                path, kind = prefix + name, _kind(name)
                is_taken = path in self._samples or path in ledger.read or path in ledger.skipped
                if kind and not is_taken and not (is_clip and kind == PICTURE):
                    self._unused[folder, kind].append(name)

    def unused(self) -> list[Unused]:
        return [Unused(str(folder), kind, len(names), names[0]) for (folder, kind), names in self._unused.items()]

    def objection(self) -> str | None:
        """Return why the dataset should not be used as it was read, if there is a reason."""
        missed = self._missed
        for path in self._unread():
            if problem := self._meaning_of(path):
                return f"{path} {problem}, and was not read as part of the {self._dataset.layout} layout."
        units = {
            folder: 1 if self._has_clips and kind == PICTURE else len(names) for (folder, kind), names in missed.items()
        }
        skipped = sum(_kind(path) in (PICTURE, VIDEO) for path in self._tree.ledger.skipped)
        if sum(units.values()) <= len(self._samples) + self._packed + skipped:
            return None
        largest = sorted(missed.items(), key=lambda group: -len(group[1]))
        where = some([Unused(str(folder), kind, len(names), names[0]) for (folder, kind), names in largest], 3)
        unread = some([self._tree.name(path) for path in self._unread()], 3)
        return (
            f"Read as {self._dataset.layout}, {self._tree.source} has {count(len(self._samples), 'sample')} and leaves "
            f"most of its files unused: {where}.{f' Nothing reads {unread}.' if unread else ''}"
        )

    @cached_property
    def _missed(self) -> Groups:
        """The unused pictures and videos that one would expect to have labels."""
        missed = {}
        for (folder, kind), names in self._unused.items():
            where, is_media = self._tree.name(folder / "_"), kind == PICTURE or (kind == VIDEO and self._has_clips)
            is_expected = COMPANIONS.search(where) or UNLABELLED.search(where)
            unexpected = self._not_aside(folder, names) if is_media and not is_expected else []
            if unexpected := [name for name in unexpected if not UNLABELLED.match(name)]:
                missed[folder, kind] = unexpected
        return missed

    @cached_property
    def _spellings(self) -> tuple[dict[str, str], dict[str, str]]:
        """Of the missed files' names, and of the samples'."""
        missed = (name for names in self._missed.values() for name in names)
        return _spellings(missed), _spellings(map(os.path.basename, self._samples))

    def _not_aside(self, folder: Path, names: list[str]) -> list[str]:
        prefix, aside, masks = prefix_of(folder), self._tree.ledger.aside, self._tree.masks
        kept = [name for name in names if prefix + name not in aside and prefix + name not in masks]
        return [] if str(folder) in aside else kept

    def _unread(self) -> Iterator[Path]:
        for (folder, kind), names in self._unused.items():
            if kind.removesuffix(" file") in ANNOTATION_SUFFIXES:
                yield from (folder / name for name in self._not_aside(folder, names)[:FILES_OPENED_PER_FOLDER])

    def _meaning_of(self, path: Path) -> str | None:
        if NO_LABELS.search(path.stem):
            return None
        return self._labels_the_missed(path) or self._labels_otherwise(path) or self._splits(path)

    def _labels_the_missed(self, path: Path) -> str | None:
        tree, split = self._tree, self._tree.split_annotated_by(path)
        # A dataset may come with a few more pictures, such as one to show each class.
        if not self._missed or not (split or 50 * sum(map(len, self._missed.values())) > len(self._samples)):
            return None
        (unused, used), stem = self._spellings, fold_case(path.stem)
        if len(named := {unused[word] for word in self._words(path) if word in unused and word not in used}) > 1:
            return f"names pictures that are unused, such as {min(named)}"
        if stem in unused and stem not in used and self._words(path):
            return f"seems to annotate {unused[stem]}, which is unused"
        folders = [folder for folder, _ in self._missed if split and role(tree.split_of(folder / "_")) == role(split)]
        return f"seems to label {folders[0]}, which is unused" if folders and LABELS_NAME.search(path.stem) else None

    def _labels_otherwise(self, path: Path) -> str | None:
        """Notice a document of labels that names the pictures in class folders, and never their classes."""
        is_document = path.suffix.lower() in (".json", ".xml", ".yaml", ".yml")
        if self._dataset.layout != CLASS_FOLDERS or not is_document:
            return None
        glimpse = self._tree.disk.glimpse(path)
        if re.search("bbox|bndbox|segmentation|points", glimpse) or not LABELS_NAME.search(
            f"{path.stem} {glimpse[:200]}"
        ):
            return None
        splits = (Samples.of(listed) for listed in self._dataset.splits.values())
        classes = {
            fold_case(label) for samples in splits for label in samples.coded(lambda annotation: annotation.label)[0]
        }
        agrees = not classes.isdisjoint(
            map(fold_case, re.findall(r"""(?<=["'>: ])[^"'<>:,/\n]+(?=["'<,\n])""", glimpse))
        )
        return "seems to give the pictures other labels" if not agrees and self._names_samples(path) else None

    def _splits(self, path: Path) -> str | None:
        has_validation = self._dataset.validation or any(role(s) in ("val", "test") for s in self._dataset.splits)
        if has_validation or not SPLITTING.search(path.stem):
            return None
        has_a_line_for_each = len(self._tree.disk.glimpse(path).splitlines()) == len(self._samples)
        is_plain = self._names_samples(path) or ("split" in path.stem.casefold() and has_a_line_for_each)
        return "seems to split the samples" if is_plain else None

    def _names_samples(self, path: Path) -> bool:
        return len(self._words(path) & self._spellings[1].keys()) > 1

    def _words(self, path: Path) -> set[str]:
        return set(map(fold_case, re.findall(r"""[^\s,;:|=/\\"'<>\[\]{}]+""", self._tree.disk.glimpse(path))))


def odd_entries(tree: Tree) -> Iterator[Path]:
    """List pipes, devices and broken links, which are neither files nor folders."""
    for folder in map(Path, list(tree.disk.footprint.listings)):
        if folder.is_relative_to(tree.root):
            odd = (name for name, kind in tree.disk.entries(folder).items() if kind == "other")
            yield from (folder / name for name in odd if suffix_of(name) not in images.SUFFIXES)


def _by_folder(tree: Tree) -> Iterator[tuple[Path, str, Collection[str]]]:
    for folder, files in groupby(tree.walk(tree.root), key=itemgetter(0)):
        yield folder, prefix_of(folder), [name for _, name in files]


def _kind(name: str) -> str | None:
    if (suffix := suffix_of(name)) in images.SUFFIXES:
        return PICTURE
    if suffix in VIDEO_SUFFIXES:
        return VIDEO
    is_counted = suffix in ANNOTATION_SUFFIXES or suffix in UNOFFERED_SUFFIXES
    return f"{suffix} file" if is_counted and not PROSE.match(name) else None


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """Index each name by the ways in which a file may write it. A short number could be anything."""
    spellings = {}
    for name in names:
        stem = fold_case(name).removesuffix(suffix_of(name))
        spellings[fold_case(name)] = name
        if not stem.isdigit() or len(stem) > 3:
            spellings[stem] = name
    return spellings

"""Reading good pictures, and any faulty ones with their masks."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from treadle.data import splits
from treadle.data.arrays import Flags
from treadle.data.context import DataContext
from treadle.data.formats.class_folders import BATCH
from treadle.data.listing import Samples
from treadle.data.reading import recognition
from treadle.data.reading.choice import Layout, MisfitError
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, Sample, fold_case
from treadle.data.toy import digits
from treadle.engine.randomness import generator
from treadle.errors import did_you_mean
from treadle.jobkit.classification import layouts as of_classes
from treadle.messages import some

GOOD_NAMES = ("good", "ok", "normal")
NOTHING_FOUND = (
    "Found no good pictures in {}. Give a folder of them, or one with a folder called good beside those of faults. "
    "If all the pictures in its folders are good, pass --layout pictures."
)


class Part(NamedTuple):
    """A picture's class, whether that is good, and the file that marks its faults."""

    kind: str
    is_good: bool
    mask: Path | None = None


def are_good(samples: Samples[Part]) -> Flags:
    return np.array([annotation.target.is_good for annotation in samples.annotations], bool)[samples.kinds]


def read(source: Path, context: DataContext, split_names: Collection[str], good: Sequence[str]) -> Dataset[Part]:
    layouts = [
        Layout(layout.name, partial(_by_class, layout, good), layout.overrides, layout.last_resort)
        for layout in of_classes.layouts(None)
    ]
    layouts.append(Layout("pictures", partial(_all_good, good), last_resort=True))
    dataset = recognition.read(source, context, split_names, layouts, NOTHING_FOUND, ["anomaly", *good])
    # Nothing is chosen on validation, so a test split can serve as that and still be a test.
    return replace(dataset, validation=splits.find(dataset, splits.TEST_NAMES) or dataset.validation)


def _by_class(layout: Layout[str], good: Sequence[str], tree: Tree) -> Dataset[Part] | None:
    if (dataset := layout.read(tree)) is None:
        return None
    classes = sorted(
        {label for listed in dataset.splits.values() for label in of_classes.labels_of(Samples.of(listed))}
    )
    wanted = set(map(fold_case, good or GOOD_NAMES))
    if lacking := [name for name in good if fold_case(name) not in map(fold_case, classes)]:
        hint = did_you_mean(lacking[0], classes)
        raise MisfitError(f"--good {lacking[0]}: the classes of {tree.source} are {some(classes, 10)}.{hint}")
    if wanted.isdisjoint(map(fold_case, classes)):
        raise MisfitError(
            f"No class of {tree.source} is called good, ok or normal. Name the good one among {some(classes, 10)} "
            "with --good, or pass --layout pictures if all are good."
        )
    masks = _Masks(tree)

    def as_part(sample: Sample[str]) -> Sample[Part]:
        is_good = fold_case(sample.target) in wanted
        part = Part(sample.target, is_good, None if is_good else masks.of(sample.path))
        return Sample(sample.name, sample.path, part, sample.label, sample.stratum, sample.group)

    parts = {split: Samples.of(map(as_part, listed)) for split, listed in dataset.splits.items()}
    return Dataset(dataset.source, parts, dataset.layout, dataset.validation)


class _Masks:
    """Finds a picture's mask by its stem. MVTec numbers each kind of fault from 0, so the folder's name counts too."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._by_stem = tree, defaultdict[str, list[Path]](list)
        for location, stem in tree.masks.items():
            self._by_stem[fold_case(stem)].append(Path(location))
        self._folders = {fold_case(path.parent.name) for path in tree.pictures} if tree.masks else set()

    def of(self, picture: Path) -> Path | None:
        candidates, own = self._by_stem.get(fold_case(picture.stem), []), fold_case(picture.parent.name)
        found = [mask for mask in candidates if fold_case(mask.parent.name) == own]
        found = found or [mask for mask in candidates if fold_case(mask.parent.name) not in self._folders]
        if len(found) != 1:
            return None
        self._tree.use(found[0])
        return found[0]


def _all_good(good: Sequence[str], tree: Tree) -> Dataset[Part] | None:
    """Read pictures without classes. Unasked, they must not lie in folders whose names could tell good from bad."""
    if not tree.is_folder or (good and not tree.context.layout):
        return None
    unknown = [path for path in tree.pictures if splits.role(tree.split_of(path)) == "test"]
    pictures = sorted(set(tree.pictures).difference(unknown))
    folders = {tuple(name for name in tree.folders_of(path) if not _says_nothing(tree, name)) for path in pictures}
    if not pictures or (len(folders) > 1 and not tree.context.layout):
        return None
    tree.set_aside(unknown)
    part = Part(GOOD_NAMES[0], True)
    found = ((tree.split_of(path), Sample(tree.name(path), path, part, part.kind, part.kind)) for path in pictures)
    return Dataset(tree.root, splits.by_split(found), "pictures")


def _says_nothing(tree: Tree, folder: str) -> bool:
    return bool(tree.split_in([folder]) or BATCH.fullmatch(folder))


def write_digits(root: Path) -> None:
    """Write zeros in MVTec's layout. The faulty ones have a scratch or a spot."""
    pixels, labels = digits.load()
    rng = generator(0, "faults")
    for number, zero in enumerate(pixels[labels == 0][:120]):
        picture = np.array(Image.fromarray(zero).resize((digits.SIDE,) * 2, Image.Resampling.BICUBIC).convert("RGB"))
        kind = "good" if number < 100 else ("scratch", "spot")[number % 2]
        written = {f"{'train' if number < 70 else 'test'}/{kind}/{number:03}.png": picture}
        if kind != "good":
            left, top = rng.integers(4, digits.SIDE - 28, 2)
            width, height = (24, 4) if kind == "scratch" else (12, 12)
            written[f"ground_truth/{kind}/{number:03}_mask.png"] = mask = np.zeros(picture.shape[:2], np.uint8)
            mask[top : top + height, left : left + width] = 255
            picture[mask > 0] = (255, 40, 40)
        for name, values in written.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(root / name)

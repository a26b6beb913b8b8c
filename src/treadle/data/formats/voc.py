"""Pascal VOC: an XML file per image, and perhaps lists of splits under `ImageSets`."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from treadle.data.formats.tree import Index, Tree, by_split, listed_splits
from treadle.data.samples import Dataset, Sample, Skips, Target, folded, portable
from treadle.data.structures.boxes import Box, Objects
from treadle.errors import UserError

CLASSES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
NOT_PHOTOS = ("segmentationclass", "segmentationobject")


def palette_colour(number: int) -> tuple[int, int, int]:
    """VOC deals a class number's bits out to red, green and blue in turn, from their highest bit down."""
    red, green, blue = (sum((number >> (3 * i + band) & 1) << (7 - i) for i in range(3)) for band in range(3))
    return red, green, blue


def read(tree: Tree, skips: Skips) -> Dataset[Objects]:
    photos = [path for path in tree.images if not path.parent.name.casefold().startswith(NOT_PHOTOS)]
    index = Index(tree, photos)
    annotated: dict[Path, Objects] = {}
    for path in tree.with_suffix(".xml"):
        if (root := _parse(path)).tag != "annotation":
            continue
        # The file's own name comes first, because the one inside goes stale when files are renamed.
        image = index.find(path.name, path) or index.find(root.findtext("filename", "").strip(), path)
        if image is None:
            skips.add(path, "its image is missing")
        elif image in annotated:
            raise UserError(f"{path} is a second annotation of {image}. Keep one, or give the folder of one set.")
        else:
            annotated[image] = _objects(root, path)
    folders = {image.parent for image in annotated}
    samples = [Sample(tree.name(p), p, annotated.get(p, Objects())) for p in photos if p.parent in folders]
    splits = by_split(in_splits(tree, samples, "main", skips))
    # A split with no annotation at all is an unlabelled test set, not a set of empty scenes.
    splits = {name: members for name, members in splits.items() if any(s.path in annotated for s in members)}
    for sample in {s.path: s for members in splits.values() for s in members if s.path not in annotated}.values():
        skips.note(sample.path, "no XML file, so taken to show no object")
    return Dataset(tree.source, splits, "Pascal VOC")


def in_splits(
    tree: Tree, samples: list[Sample[Target]], kind: str, skips: Skips
) -> Iterator[tuple[str, Sample[Target]]]:
    """Each sample with each split that `ImageSets/KIND` lists it in, or else with the split of its folder."""
    lists = [p for p in tree.with_suffix(".txt") if [f.casefold() for f in p.parts[-3:-1]] == ["imagesets", kind]]
    if not lists:
        yield from ((tree.split_of(sample.path), sample) for sample in samples)
    for path in lists:
        here = {folded(s.path.stem): s for s in samples if s.path.is_relative_to(path.parents[2])}
        for split, names in listed_splits(tree, [path]).items():
            for name in names:
                if sample := here.get(folded(name)) or here.get(folded(Path(name).stem)):
                    yield split, sample
                else:
                    skips.add(path.parents[2] / name, f"listed in {path.name}, but its image or annotation is missing")


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, ValueError) as error:
        raise UserError(f"{path} is not valid XML ({error}). Repair or remove it.") from None


def _objects(root: ElementTree.Element, path: Path) -> Objects:
    boxes = []
    for number, entry in enumerate(root.findall("object"), 1):
        try:
            x1, y1, x2, y2 = (_number(entry, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
            if not (label := portable(entry.findtext("name", "").strip())):
                raise ValueError
        except ValueError:
            raise UserError(f"{path}: object {number} needs a name, and a bndbox of four numbers. Repair it.") from None
        difficult = entry.findtext("difficult", "").strip().lower() in ("1", "true")
        boxes.append(Box(label, x1, y1, x2, y2, difficult))
    try:
        frame = int(_number(root, "size/width")), int(_number(root, "size/height"))
    except ValueError:
        return Objects(tuple(boxes))
    return Objects(tuple(boxes), frame if min(frame) > 1 else None)


def _number(element: ElementTree.Element, name: str) -> float:
    return float(element.findtext(name, "").replace(",", "."))

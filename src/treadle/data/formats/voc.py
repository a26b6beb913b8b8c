"""Pascal VOC: an XML file per image, and perhaps lists of splits under `ImageSets`. roLabelImg adds turned boxes."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from treadle.data.formats.objects import Gatherer
from treadle.data.formats.tools import shapes
from treadle.data.reading import documents
from treadle.data.reading.index import Index, NameList
from treadle.data.reading.tree import Tree, is_within
from treadle.data.samples import Dataset, portable
from treadle.data.structures import outlines
from treadle.data.structures.boxes import Box, Objects
from treadle.errors import UserError

CLASSES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
NOT_PHOTOS = ("segmentationclass", "segmentationobject")
# A list for one class marks each name with 1, 0 or -1.
MARKED = re.compile(r"\s-?[01]$")


def palette_colour(number: int) -> tuple[int, int, int]:
    """Return a class's colour in VOC.

    VOC deals a class number's bits out to red, green and blue in turn, from their highest bit down.
    """
    red, green, blue = (sum((number >> (3 * i + band) & 1) << (7 - i) for i in range(3)) for band in range(3))
    return red, green, blue


def read(tree: Tree) -> Dataset[Objects] | None:
    annotated = _read_annotations(tree) if tree.is_folder else None
    if annotated is None:
        return None
    tree.say("Reading Pascal VOC annotations.")
    folders = {picture.parent for picture in annotated}
    photos = [path for path in tree.pictures if path.parent in folders and str(path) not in tree.ledger.skipped]
    gatherer = Gatherer(tree, "Pascal VOC")
    for split, picture in list(in_splits(tree, photos, image_sets(tree, "main"))):
        if picture in annotated:
            source, objects = annotated[picture]
            gatherer.add(split, picture, objects, source, repeats=True)
        else:
            gatherer.add_unannotated(split, picture, Objects())
    return gatherer.dataset()


def image_sets(tree: Tree, *kinds: str) -> list[tuple[str, Path]]:
    """Find each list in `ImageSets/KIND` with its split. CVAT's one subset is called default."""
    lists = [path for path in tree.with_suffix(".txt") if path.parent.parent.name.casefold() == "imagesets"]
    tree.set_aside(lists)
    found = []
    for path in (path for path in lists if path.parent.name.casefold() in kinds):
        first = tree.disk.glimpse(path).partition("\n")[0].strip()
        if split := tree.split_in([path.stem]) or (path.stem.casefold() if first and not MARKED.search(first) else ""):
            found.append((split, path))
    return found


def in_splits(tree: Tree, photos: Collection[Path], lists: list[tuple[str, Path]]) -> Iterator[tuple[str, Path]]:
    """Pair each photo with each split that lists it, or else with the split of its folder."""
    if not lists:
        yield from ((tree.split_of(photo), photo) for photo in photos)
        return
    tree.set_aside(photos)  # Those that the dataset's own lists leave out.
    indexes: dict[Path, Index] = {}
    for split, path in lists:
        root = path.parents[2] if path.parent.parent.name.casefold() == "imagesets" else path.parents[1]
        if root not in indexes:
            indexes[root] = Index(tree, (photo for photo in photos if is_within(photo, root)))
        # A line may go on with the path of a mask.
        names = [re.sub(r"(\.\w+)\s+\S+\.\w+$", r"\1", line) for line in tree.lines(path)]
        for name, photo in zip(names, indexes[root].find(NameList(names, path, split)), strict=True):
            if isinstance(photo, Path):
                yield split, photo
            else:
                problem = photo if photo.rivals else "its image or annotation is missing"
                tree.skip(root / name.lstrip("/"), f"it is listed in {path.name}, but {problem}")


def _read_annotations(tree: Tree) -> dict[Path, tuple[Path, Objects]] | None:
    """Read each picture's XML file and objects; None where no file is VOC's."""
    parsed, broken, inner_names = {}, {}, {}
    for path in tree.with_suffix(".xml"):
        glimpse = tree.disk.glimpse(path)
        is_cut = not glimpse.rstrip().endswith(">") and not re.search(r"<(?!annotation\b)\w+>", glimpse)
        if is_cut or (re.search(r"<annotation[\s>/]", glimpse) and "<pt>" not in glimpse):
            try:
                if (root := documents.xml(tree, path)).tag == "annotation":
                    parsed[path], inner_names[path] = _objects(tree, root, path), root.findtext("filename", "").strip()
            except UserError as error:
                broken[path], inner_names[path] = str(error), ""
    if not inner_names:
        return None
    index = Index(tree, (path for path in tree.pictures if not path.parent.name.casefold().startswith(NOT_PHOTOS)))
    sources = defaultdict(list)
    for path, picture in index.for_named_sidecars(inner_names).items():
        if path in broken:
            tree.skip_odd(picture if isinstance(picture, Path) else path, broken[path])
        elif isinstance(picture, Path):
            sources[picture].append(path)
        else:
            picture.skip_sidecar(tree, path)
    for picture, (first, *others) in sources.items():
        for other in (other for other in others if parsed[other] != parsed[first]):
            raise UserError(
                f"{other} and {first} both annotate {picture}, and differ. Keep one, or give the folder of one set."
            )
    return {picture: (paths[0], parsed[paths[0]]) for picture, paths in sources.items()}


def _objects(tree: Tree, root: ElementTree.Element, path: Path) -> Objects:
    rows = []
    for number, entry in enumerate(root.findall("object"), 1):
        with tree.dropping_shape(path, f"{path}: object {number}"):
            rows.append(_object(entry))
    boxes, drawn = zip(*rows, strict=True) if rows else ((), ())
    drawn = drawn if any(drawn) else ()
    try:
        frame = int(_number(root, "size/width")), int(_number(root, "size/height"))
    except (ValueError, OverflowError):
        return Objects(boxes, outlines=drawn)
    return Objects(boxes, frame if min(frame) > 1 else None, drawn)


def _object(entry: ElementTree.Element) -> tuple[Box, bytes]:
    """Read an object's box, and its outline if it is turned."""
    is_difficult = entry.findtext("difficult", "").strip().lower() in ("1", "true")
    with suppress(ValueError):
        if label := portable(entry.findtext("name", "").strip()):
            if entry.find("robndbox") is None:
                x1, y1, x2, y2 = (_number(entry, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
                return Box(label, x1, y1, x2, y2, is_difficult), b""
            x, y, width, height, angle = (
                _number(entry, f"robndbox/{name}") for name in ("cx", "cy", "w", "h", "angle")
            )
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            shape = shapes.rectangle(label, corners, math.degrees(angle))
            return shape.box._replace(difficult=is_difficult), outlines.of_polygons(shape.polygons)
    raise ValueError("it needs a name, and a bndbox of four numbers")


def _number(element: ElementTree.Element, name: str) -> float:
    return float(element.findtext(name, "").replace(",", "."))

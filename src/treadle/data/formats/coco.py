"""COCO: JSON files that list images, categories and annotations."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Raw, Struct

from treadle.data.formats.objects import Gatherer, Wanted
from treadle.data.reading import documents
from treadle.data.reading.index import Index, NameList
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, portable
from treadle.data.structures import keypoints
from treadle.data.structures.boxes import Box, Objects, ObjectTable, TableBuilder
from treadle.data.structures.keypoints import VISIBLE, Limb, Skeleton
from treadle.errors import UserError
from treadle.messages import some

OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
COCO_WORDS = re.compile(r'"(annotations|images|categories)"\s*:\s*\[|"image_id"')
OTHER_FORMATS = re.compile(r'"(shapes|imagePath|result|label_id)"\s*:')
USUAL_NAME = re.compile(r"instances_|.*\.coco\.json$", re.IGNORECASE)

Id = int | float | str


class Joints(NamedTuple):
    """What a category says of its keypoints."""

    names: list[str]
    edges: list[Limb]
    sigmas: list[float]


class Skeletons:
    """`whole` has every category's points, and those of one name are one. It is None where no category has any."""

    def __init__(
        self, stated: dict[str, Joints], examples: Iterable[tuple[str, Raw]], note: Callable[[str], None]
    ) -> None:
        """Join the categories' points into one skeleton.

        A category that names no points has as many as the first of its `examples` that has any.
        """
        for category, written in examples:
            if category in stated and not stated[category].names and (count := _numbers(written).size // 3):
                stated[category] = stated[category]._replace(names=list(keypoints.number_points(count)))
        places: dict[tuple[str, int], int] = {}
        self._places: dict[str, list[int]] = {}
        edges, sigmas = dict[Limb, None](), dict[int, float]()
        for category, joints in stated.items():
            positions = self._places[category] = [
                places.setdefault(key, len(places)) for key in _count_repeats(joints.names)
            ]
            alone = Skeleton.stated(joints.names, note, (), keypoints.from_zero(joints.edges), joints.sigmas)
            edges |= {(positions[start], positions[end]): None for start, end in alone.edges}
            sigmas |= zip(positions, alone.sigmas or (), strict=False)
        spreads = [sigmas[place] for place in range(len(places))] if len(sigmas) == len(places) else []
        self.whole = Skeleton.stated([name for name, _ in places], note, (), [*edges], spreads) if places else None

    def points(self, category: str, written: Raw) -> bytes:
        """Return an annotation's points in the order of `whole`, as `Objects` keeps them."""
        numbers, places = _numbers(written), self._places[category]
        if self.whole is None or not numbers.size:
            return b""
        if numbers.size not in (2 * len(places), 3 * len(places)):
            raise ValueError(f"category {category} has {len(places)} keypoints, and an entry {numbers.size} numbers")
        points = np.zeros((len(self.whole.names), 3), np.float32)
        points[places, 2] = VISIBLE
        points[places, : numbers.size // len(places)] = numbers.reshape(len(places), -1)
        return points.tobytes()


def _numbers(written: Raw) -> np.ndarray:
    """Convert values to numbers. A null among them is NaN."""
    return np.array((msgspec.json.decode(written) if len(written) else None) or [], np.float32).ravel()


def _count_repeats(names: list[str]) -> Iterable[tuple[str, int]]:
    """Pair each name with how often it has come before. A name that one category uses twice is two points."""
    seen = Counter[str]()
    for name in map(portable, names):
        seen[name] += 1
        yield name, seen[name]


class _Image(Struct, gc=False):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(Struct):
    id: Id
    name: Id


class _JointedCategory(_Category):
    keypoints: list[Id] | None = None
    skeleton: list[tuple[int, int]] | None = None
    sigmas: list[float] | None = None


class _Annotation(Struct, gc=False):
    image_id: Id | None = None
    category_id: Id | None = None
    bbox: tuple[float | None, ...] | None = None
    iscrowd: bool | float | None = None


class _Outlined(_Annotation, gc=False):
    segmentation: Raw = Raw()
    area: Any = None


class _Jointed(_Annotation, gc=False):
    keypoints: Raw = Raw()
    area: Any = None


A = TypeVar("A", bound=_Annotation)
C = TypeVar("C", bound=_Category)


class _File(Struct, Generic[A, C]):
    images: list[_Image] | None = None
    categories: list[C] | None = None
    annotations: list[A] | None = None


SCHEMAS = {
    "boxes": _File[_Annotation, _Category],
    "outlines": _File[_Outlined, _Category],
    "keypoints": _File[_Jointed, _JointedCategory],
}


class _Listed(NamedTuple):
    """A file's images by name, with their objects in the same order."""

    names: NameList
    table: ObjectTable


def read(tree: Tree, wanted: Wanted = "boxes") -> Dataset[Objects] | None:
    """Read COCO files. Outlines and keypoints are most of a file, so they are kept only for the jobs that ask."""
    files = [listed for path in _annotation_files(tree, wanted) if (listed := _list_images(tree, path, wanted))]
    if not files:
        return None
    tree.say(f"Reading COCO annotations: {some([tree.name(names.near) for names, _ in files])}.")
    gatherer = Gatherer(tree, "COCO")
    found = Index(tree, tree.pictures).find_all([names for names, _ in files])
    for ((written, path, split), table), pictures in zip(files, found, strict=True):
        for number, picture in enumerate(pictures):
            if isinstance(picture, Path):
                gatherer.add(split, picture, table[number], path)
            else:
                tree.skip(path.parent / written[number], f"it is listed in {path.name}, but {picture}")
    return gatherer.dataset()


def _annotation_files(tree: Tree, wanted: Wanted) -> list[Path]:
    """Find the COCO files.

    A file that is cut short may show no sign of its format but its name, and must not be passed over.
    """
    glimpses = {path: tree.disk.glimpse(path) for path in tree.candidates(".json")}
    plain = {path: text for path, text in glimpses.items() if _may_be_coco(text)}
    found = {path for path, text in plain.items() if COCO_WORDS.search(text) or not tree.is_folder}
    cut = (path for path, text in plain.items() if not text.rstrip().endswith("}"))
    found |= {path for path in cut if USUAL_NAME.match(path.name) or (found and tree.split_annotated_by(path))}
    ours = [path for path in glimpses if path in found and not path.name.startswith(OTHER_TASKS)]
    if wanted == "keypoints" and (named := [path for path in sorted(found) if "keypoint" in path.name.casefold()]):
        tree.set_aside(path for path in ours if path.name.startswith("instances_"))
        ours = [path for path in glimpses if path in named or (path in ours and not path.name.startswith("instances_"))]
    tree.set_aside(path for path in glimpses if path.name.startswith(OTHER_TASKS))
    return ours or [path for path in glimpses if path in found and not path.name.startswith("captions_")]


def _may_be_coco(glimpse: str) -> bool:
    is_other = OTHER_FORMATS.search(glimpse) and '"image_id"' not in glimpse
    return not (glimpse.startswith("[") or is_other or '"segments_info"' in glimpse)


def _list_images(tree: Tree, path: Path, wanted: Wanted) -> _Listed | None:
    split = tree.split_annotated_by(path)
    with tree.trial() as ledger:
        try:
            content = documents.json(tree, path, "COCO", SCHEMAS[wanted])
        except UserError:
            # Other files have a list called images too.
            if split or not tree.is_folder or re.search('"(annotations|image_id|file_name)"', tree.disk.glimpse(path)):
                raise
            return None
    if content.annotations is None:
        tree.set_aside([path])
        return None
    tree.ledger.absorb(ledger)
    builder = TableBuilder()
    with documents.interpreting(path, "COCO"):
        for objects in _objects(tree, path, content, wanted):
            builder.add(objects)
    return _Listed(NameList([image.file_name for image in content.images], path, split), builder.table())


def _objects(tree: Tree, path: Path, content: "_File[Any, Any]", wanted: Wanted) -> Iterator[Objects]:
    if content.images is None or content.categories is None:
        raise ValueError("it needs images, categories and annotations")
    if (twice := _find_repeat((_key(image.id), image.file_name) for image in content.images)) is not None:
        raise ValueError("the images {1} and {2} both have the id {0}".format(*twice))
    names = [(_key(category.id), portable(str(category.name))) for category in content.categories]
    if (twice := _find_repeat(names)) is not None:
        raise ValueError("the categories {1} and {2} both have the id {0}".format(*twice))
    categories, per_image = dict(names), defaultdict(list)
    for annotation in content.annotations or ():
        per_image[_key(annotation.image_id)].append(annotation)
    used = {_key(number) for number in {annotation.category_id for annotation in content.annotations or ()}}
    for name in (name for name, ids in Counter(filter(None, map(categories.get, used))).items() if ids > 1):
        tree.note(path, f"several categories are called {name}, and are taken as one")
    skeletons = _skeletons(tree, path, content) if wanted == "keypoints" else None
    # Each image's annotations are freed as its objects are stored, which lowers the peak.
    content.images, content.annotations = list({_key(image.id): image for image in content.images}.values()), []
    for image in content.images:
        annotated, size = per_image.pop(_key(image.id), []), (int(image.width or 0), int(image.height or 0))
        boxes, points, kept = [], [], []
        for annotation in annotated:
            with tree.dropping_shape(path.parent / image.file_name, f"{path} is not a valid COCO file"):
                box = _box(annotation, categories, may_lack=wanted != "boxes")
                points += [skeletons.points(_key(annotation.category_id), annotation.keypoints)] if skeletons else []
                boxes.append(box)
                kept.append(annotation)
        yield Objects(
            tuple(boxes),
            frame=size if min(size) > 1 else None,
            outlines=tuple(bytes(a.segmentation) for a in kept) if wanted == "outlines" else (),
            points=tuple(points),
            areas=tuple(_area(a.area) for a in kept) if wanted != "boxes" else (),
            skeleton=skeletons.whole if skeletons else None,
        )
    for _ in chain.from_iterable(per_image.values()):
        tree.note(path, "annotation of an unlisted image dropped")


def _skeletons(tree: Tree, path: Path, content: _File[_Jointed, _JointedCategory]) -> Skeletons:
    stated = {
        _key(category.id): Joints([*map(str, category.keypoints or ())], category.skeleton or [], category.sigmas or [])
        for category in content.categories or ()
    }
    examples = ((_key(annotation.category_id), annotation.keypoints) for annotation in content.annotations or ())
    return Skeletons(stated, examples, partial(tree.note, path))


def _area(written: Any) -> float:
    return float(written) if isinstance(written, int | float) and written > 0 else math.nan


def _key(number: Id | None) -> str:
    """Return one spelling of an id. Exporters write one id as 7, 7.0 and "7"."""
    return str(number).removesuffix(".0")


def _find_repeat(pairs: Iterable[tuple[str, str]]) -> tuple[str, str, str] | None:
    first: dict[str, str] = {}
    return next(((key, first[key], name) for key, name in pairs if first.setdefault(key, name) != name), None)


def _box(annotation: _Annotation, categories: dict[str, str], may_lack: bool) -> Box:
    if not (label := categories.get(_key(annotation.category_id), "")).strip():
        raise ValueError(f"category {annotation.category_id} is used but not listed with a name")
    values = annotation.bbox or (None,) * 4 * may_lack
    if len(values) != 4:
        raise ValueError("an entry lacks 'bbox', with its four numbers")
    x, y, width, height = (math.nan if value is None else value for value in values)
    return Box(label, x, y, x + width, y + height, False, bool(annotation.iscrowd))

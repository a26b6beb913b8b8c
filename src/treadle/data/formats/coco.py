"""COCO: JSON files that list images, categories and annotations."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from msgspec import Raw, Struct

from treadle.data.formats.objects import Gatherer
from treadle.data.reading import documents
from treadle.data.reading.index import Index, Names
from treadle.data.reading.tree import Tree
from treadle.data.samples import Dataset, portable
from treadle.data.structures.boxes import Box, Objects, ObjectTable, TableBuilder
from treadle.errors import UserError
from treadle.messages import some

OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
COCO_WORDS = re.compile(r'"(annotations|images|categories)"\s*:\s*\[|"image_id"')
OTHER_FORMATS = re.compile(r'"(shapes|imagePath|result|label_id)"\s*:')
USUAL_NAME = re.compile(r"instances_|.*\.coco\.json$", re.IGNORECASE)

Id = int | float | str


class _Image(Struct, gc=False):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(Struct):
    id: Id
    name: Id


class _Annotation(Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float | None, ...] | None = None
    iscrowd: bool | float | None = None


class _Outlined(_Annotation, gc=False):
    segmentation: Raw = Raw()


A = TypeVar("A", bound=_Annotation)


class _File(Struct, Generic[A]):
    images: list[_Image] | None = None
    categories: list[_Category] | None = None
    annotations: list[A] | None = None


class _Listed(NamedTuple):
    """A file's images by name, with their objects in the same order."""

    names: Names
    table: ObjectTable


def read(tree: Tree, outlines: bool = False) -> Dataset[Objects] | None:
    """Outlines are most of a file, so they are kept only for the jobs that ask."""
    files = [listed for path in _annotation_files(tree) if (listed := _listed(tree, path, outlines))]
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


def _annotation_files(tree: Tree) -> list[Path]:
    """A file that is cut short may show no sign of its format but its name, and must not be passed over."""
    glimpses = {path: tree.disk.glimpse(path) for path in tree.candidates(".json")}
    plain = {path: text for path, text in glimpses.items() if _may_be_coco(text)}
    found = {path for path, text in plain.items() if COCO_WORDS.search(text) or not tree.is_folder}
    cut = (path for path, text in plain.items() if not text.rstrip().endswith("}"))
    found |= {path for path in cut if USUAL_NAME.match(path.name) or (found and tree.split_annotated_by(path))}
    ours = [path for path in glimpses if path in found and not path.name.startswith(OTHER_TASKS)]
    tree.set_aside(path for path in glimpses if path.name.startswith(OTHER_TASKS))
    return ours or [path for path in glimpses if path in found and not path.name.startswith("captions_")]


def _may_be_coco(glimpse: str) -> bool:
    is_other = OTHER_FORMATS.search(glimpse) and '"image_id"' not in glimpse
    return not (glimpse.startswith("[") or is_other or '"segments_info"' in glimpse)


def _listed(tree: Tree, path: Path, outlines: bool) -> _Listed | None:
    split = tree.split_annotated_by(path)
    with tree.trial() as ledger:
        try:
            content = documents.json(tree, path, "COCO", _File[_Outlined] if outlines else _File[_Annotation])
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
        for objects in _objects(tree, path, content, outlines):
            builder.add(objects)
    return _Listed(Names([image.file_name for image in content.images], path, split), builder.table())


def _objects(tree: Tree, path: Path, content: "_File[A]", outlines: bool) -> Iterator[Objects]:
    if content.images is None or content.categories is None:
        raise ValueError("it needs images, categories and annotations")
    if (twice := _repeated((_key(image.id), image.file_name) for image in content.images)) is not None:
        raise ValueError("the images {1} and {2} both have the id {0}".format(*twice))
    names = [(_key(category.id), portable(str(category.name))) for category in content.categories]
    if (twice := _repeated(names)) is not None:
        raise ValueError("the categories {1} and {2} both have the id {0}".format(*twice))
    categories, per_image = dict(names), defaultdict(list)
    for annotation in content.annotations or ():
        per_image[_key(annotation.image_id)].append(annotation)
    used = {_key(number) for number in {annotation.category_id for annotation in content.annotations or ()}}
    for number in sorted(used - categories.keys()):
        raise ValueError(f"category {number} is used but not listed")
    for name in (name for name, ids in Counter(map(categories.get, used)).items() if ids > 1):
        tree.note(path, f"several categories are called {name}, and are taken as one")
    # Each image's annotations are freed as its objects are stored, which lowers the peak.
    content.images, content.annotations = list({_key(image.id): image for image in content.images}.values()), []
    for image in content.images:
        own, size = per_image.pop(_key(image.id), []), (int(image.width or 0), int(image.height or 0))
        boxes = tuple(_box(annotation, categories[_key(annotation.category_id)], outlines) for annotation in own)
        drawn = tuple(bytes(a.segmentation) for a in own if isinstance(a, _Outlined)) if outlines else ()
        yield Objects(boxes, size if min(size) > 1 else None, drawn)
    for _ in chain.from_iterable(per_image.values()):
        tree.note(path, "annotation of an unlisted image dropped")


def _key(number: Id) -> str:
    """Exporters write one id as 7, 7.0 and "7"."""
    return str(number).removesuffix(".0")


def _repeated(pairs: Iterable[tuple[str, str]]) -> tuple[str, str, str] | None:
    first: dict[str, str] = {}
    return next(((key, first[key], name) for key, name in pairs if first.setdefault(key, name) != name), None)


def _box(annotation: _Annotation, label: str, may_lack: bool) -> Box:
    values = annotation.bbox or (None,) * 4 * may_lack
    if len(values) != 4:
        raise ValueError("an entry lacks 'bbox', with its four numbers")
    x, y, width, height = (math.nan if value is None else value for value in values)
    return Box(label, x, y, x + width, y + height, False, bool(annotation.iscrowd))

"""COCO: JSON files that list images, categories and annotations."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treadle.data.formats.tree import Index, Tree, by_split, words_of
from treadle.data.samples import Dataset, Sample, Skips, Target, portable
from treadle.data.sources.images import Size
from treadle.data.structures.boxes import Box, Objects
from treadle.errors import UserError

OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")


@dataclass(frozen=True)
class Entry:
    """What a file says about one image. Each annotation comes with its category's name."""

    size: Size | None
    annotations: list[tuple[str, dict[str, Any]]]


def annotation_files(tree: Tree) -> list[Path]:
    if tree.source.is_file():
        return [tree.source] if tree.source.suffix.lower() == ".json" else []
    found = [path for path in tree.with_suffix(".json") if b'"annotations"' in path.read_bytes()]
    return [path for path in found if not path.name.startswith(OTHER_TASKS)] or found


def read(tree: Tree, skips: Skips, convert: Callable[[Entry], Target]) -> Dataset[Target]:
    """The images of every file, each with the target that `convert` makes of its entry."""
    index = Index(tree, tree.images)
    samples: dict[tuple[str, Path], Sample[Target]] = {}
    for path in annotation_files(tree):
        split = "" if tree.source.is_file() else tree.split_in(words_of(path.stem)) or tree.split_of(path)
        try:
            for name, entry in _entries(path, skips):
                if (image := index.find(name, path, split)) is None:
                    skips.add(path.parent / name, f"listed in {path.name}, but missing")
                elif (split, image) in samples:
                    raise UserError(f"{path} annotates {image} a second time. Keep one, or give one JSON file as DATA.")
                else:
                    samples[split, image] = Sample(tree.name(image), image, convert(entry))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            problem = f"an entry lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{path} is not a valid COCO file: {problem}. Repair it, or export it again.") from None
    return Dataset(tree.source, by_split((split, sample) for (split, _), sample in samples.items()), "COCO")


def objects(entry: Entry) -> Objects:
    boxes = []
    for label, annotation in entry.annotations:
        x, y, width, height = map(float, annotation["bbox"])
        boxes.append(Box(label, x, y, x + width, y + height, crowd=bool(int(annotation.get("iscrowd") or 0))))
    return Objects(tuple(boxes), entry.size)


def _entries(path: Path, skips: Skips) -> Iterator[tuple[str, Entry]]:
    content = json.loads(path.read_bytes())
    categories = {str(category["id"]): portable(str(category["name"])) for category in content["categories"]}
    per_image = defaultdict(list)
    for annotation in content["annotations"]:
        if (label := categories.get(str(annotation["category_id"]))) is None:
            raise ValueError(f"category {annotation['category_id']} is used but not listed")
        per_image[str(annotation["image_id"])].append((label, annotation))
    for image in content["images"]:
        size = int(image.get("width") or 0), int(image.get("height") or 0)
        yield image["file_name"], Entry(size if min(size) > 1 else None, per_image.pop(str(image["id"]), []))
    for _ in (annotation for annotations in per_image.values() for annotation in annotations):
        skips.note(path, "annotation of an unlisted image dropped")

"""Images beside PNGs with an id for each object: plain paired folders, Penn-Fudan, Pascal VOC and Cityscapes."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from treadle.data.formats import legends, mask_folders, voc
from treadle.data.formats.object_tables import ONE_CLASS
from treadle.data.formats.objects import Gatherer
from treadle.data.reading.tree import Tree
from treadle.data.samples import UNSCANNED, Dataset
from treadle.data.sources.images import DamagedImageError, Decoder
from treadle.data.structures import masks, outlines
from treadle.data.structures.boxes import Box, Objects
from treadle.data.structures.masks import IGNORED, Legend, Values
from treadle.errors import UserError

CITYSCAPES_ENDING, VOC_OBJECTS = "_gtFine_instanceIds", "segmentationobject"
OF_OBJECTS = re.compile(rf"{VOC_OBJECTS}|(inst(ances?)?|objects?)[_\- ]?(masks?|ids?|labels?|maps?)?|.+_instances?")
OTHER_MASKS = re.compile(r"(semantic|class(es)?)[_\- ]?(ids?|maps?)?|[a-z]+masks?")  # Penn-Fudan has PedMasks.
# Cityscapes writes class * 1000 + object, and the bare class for a group. Classes below this one have no objects.
PER_CLASS, FIRST_WITH_OBJECTS = 1000, legends.CITYSCAPES_IDS["person"]
BACKGROUND = re.compile(r"_*(background|bg)_*", re.IGNORECASE)


class _Masks(NamedTuple):
    """A photo's files of objects, the file that gives their classes, and what that one's values mean."""

    objects: list[Path]
    classes: Path | None
    legend: Legend | None


def read(tree: Tree) -> Dataset[Objects] | None:
    """Read photos and their masks of objects, or return none where no image has a mask."""
    photos, of_objects, of_classes = _sort_files(tree)
    is_plain = not of_objects
    is_cityscapes = any(path.stem.endswith(CITYSCAPES_ENDING) for path in of_objects)
    if not (pairs := mask_folders.pair_masks(tree, photos, of_objects or of_classes, is_cityscapes)):
        return None
    is_voc = any(path.parent.name.casefold() == VOC_OBJECTS for path in of_objects)
    mask_folders.leave_unpaired(tree, photos, pairs, is_voc)
    layout, known = legends.recognise(tree, photos, is_voc, is_cityscapes)
    with tree.trial():  # A mask of classes without one of objects is of no use, and no fault.
        classes = {} if is_plain or is_cityscapes else mask_folders.pair_masks(tree, photos, of_classes, False)
    tree.set_aside(of_classes)
    finder, found = legends.Finder(tree), {}
    for photo, photo_masks in pairs.items():
        if classes and photo not in classes:
            tree.skip(photo, "it has no mask of classes, as the others have")
        else:
            first = classes[photo][0] if classes else None
            found[photo] = _Masks(photo_masks, first, known or finder.of(first or photo_masks[0]))
    if not classes and not is_cityscapes:
        _explain_one_class(tree, found, is_plain)
    tree.say("Reading masks with an id for each object.")
    return _gather(tree, layout, found)


def _sort_files(tree: Tree) -> tuple[list[Path], list[Path], list[Path]]:
    """Sort the files into the photos, the masks whose names say that they hold objects, and the other masks."""
    photos, of_objects, others = list[Path](), list[Path](), list[Path]()
    for path in tree.images if tree.is_folder else ():
        folders = [name.casefold() for name in tree.folders_of(path)]
        if path.stem.endswith(CITYSCAPES_ENDING) or any(map(OF_OBJECTS.fullmatch, folders)):
            of_objects.append(path)
        elif mask_folders.OTHER_PICTURES.search("/".join(folders)):
            tree.set_aside([path])
        elif mask_folders.is_mask(tree, path) or any(map(OTHER_MASKS.fullmatch, folders)):
            others.append(path)
        else:
            photos.append(path)
    return photos, of_objects, others


def _explain_one_class(tree: Tree, found: dict[Path, _Masks], is_plain: bool) -> None:
    for mask_files in (entry for entry in found.values() if len(_named(entry.legend)) > 1):
        if is_plain:
            raise UserError(
                f"{mask_files.objects[0].parent} comes with a list of classes, so its ids seem to be classes and not "
                "objects. Train segment on it, or put masks with an id for each object in a folder called instances."
            )
        tree.warn(f"No masks of classes go with {mask_files.objects[0].parent}, so all its objects are of one class.")
        return


def _named(legend: Legend | None) -> list[str]:
    return [name for name in legend.names if not BACKGROUND.fullmatch(name)] if legend else []


def _gather(tree: Tree, layout: str, found: dict[Path, _Masks]) -> Dataset[Objects]:
    def attempt(photo: Path) -> Objects | None:
        try:
            return _objects(tree, found[photo])
        except DamagedImageError as error:
            tree.skip(photo, f"its mask cannot be read: {error}")
        except UserError as error:
            tree.skip_odd(photo, str(error))
        return None

    gatherer, most = Gatherer(tree, layout), 0
    placed = list(voc.in_splits(tree, found, voc.image_sets(tree, "segmentation")))
    made = tree.context.in_threads(attempt, [photo for _, photo in placed], "Reading masks")
    for (split, photo), objects in zip(placed, made, strict=True):
        if objects is not None:
            gatherer.add(split, photo, objects, found[photo].objects[0])
            most = max(most, len(objects.boxes))
    if most == 1:
        tree.warn("No mask has more than one id, so all that a mask marks is taken as one object.")
    return gatherer.dataset()


def _objects(tree: Tree, mask_files: _Masks) -> Objects:
    decoder, boxes, drawn = Decoder(tree.context.max_pixels), [], []
    classes = (
        masks.read(mask_files.classes, tree.read(mask_files.classes), UNSCANNED, decoder)
        if mask_files.classes
        else None
    )
    for path in mask_files.objects:
        content = tree.read(path)
        ids = masks.read(path, content, UNSCANNED, decoder)
        size = ids.shape[1], ids.shape[0]
        if classes is not None and classes.shape != ids.shape:
            raise UserError(
                f"{path} and {mask_files.classes} are masks of one image, and differ in size. Give them one size."
            )
        # In grey masks of other kinds 255 is an object like any other.
        has_borders = path.parent.name.casefold() == VOC_OBJECTS or masks.palette(path, content, decoder)
        unmarked = {0, masks.colour(0, 0, 0), *((IGNORED, legends.VOC_BORDER) if has_borders else ())}
        for label, is_crowd, runs in _label_objects(path, mask_files, ids, classes, unmarked):
            region = outlines.compressed_runs(runs, size)
            boxes.append(Box(label, *outlines.box(region), crowd=is_crowd))
            drawn.append(outlines.of_region(region))
    return Objects(tuple(boxes), size, tuple(drawn))


def _label_objects(
    path: Path, mask_files: _Masks, ids: Values, classes: Values | None, unmarked: set[int]
) -> Iterator[tuple[str, bool, outlines.Runs]]:
    """Return each object's class, whether it is a crowd, and its runs."""
    legend, named = mask_files.legend or Legend((), ()), _named(mask_files.legend)
    names = {value: name for name, values in zip(legend.names, legend.values, strict=True) for value in values}
    for value, runs in outlines.runs_by_value(ids):
        if value in unmarked:
            continue
        if path.stem.endswith(CITYSCAPES_ENDING):
            if (number := value // PER_CLASS or value) >= FIRST_WITH_OBJECTS and number in names:
                yield names[number], value < PER_CLASS, runs
        elif classes is None:
            yield named[0] if len(named) == 1 else ONE_CLASS, False, runs
        elif label := _class_under(runs, classes, names, mask_files):
            yield label, False, runs


def _class_under(runs: outlines.Runs, classes: Values, names: dict[int, str], mask_files: _Masks) -> str | None:
    """Return the commonest class in the middles of an object's runs, or None where they are all ignored."""
    starts, lengths = runs
    middles = classes[np.unravel_index(starts + lengths // 2, classes.shape, order="F")]
    ignored = (IGNORED, legends.VOC_BORDER, *(mask_files.legend.ignored if mask_files.legend else ()))
    for value, _ in Counter(middles.tolist()).most_common():
        level = masks.grey_level(value)
        if value in names or level in names:
            if not BACKGROUND.fullmatch(name := names.get(value) or names[level or 0]):
                return name
        elif level != 0 and value not in ignored:
            if mask_files.legend:
                raise UserError(
                    f"{mask_files.classes} holds {masks.shown(value)}, which the list of classes lacks. Add it."
                )
            return "#{:02x}{:02x}{:02x}".format(*masks.channels(value)) if level is None else str(level)
    return None

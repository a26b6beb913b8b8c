"""Images beside masks of the same names: plain paired folders, Pascal VOC, Cityscapes and ADE20K."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from treadle.data.formats import legends, palettes, voc
from treadle.data.reading.index import Index, NameList
from treadle.data.reading.tree import Tree, words_of
from treadle.data.samples import UNSPLIT, Dataset, Sample, portable
from treadle.data.splits import by_split, role
from treadle.data.structures.drawings import BACKGROUND, Layers, Renumbered
from treadle.data.structures.masks import IGNORED, Legend, Mask
from treadle.messages import some

VOC_MASKS, VOC_MORE_MASKS = "segmentationclass", "segmentationclassaug"
MASK_WORDS = frozenset(
    ["mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann", "gt", "groundtruth", "truth",
     "trimaps", VOC_MASKS, VOC_MORE_MASKS, "trainannot", "valannot", "testannot", "gtfine"]
)  # fmt: skip
OTHER_PICTURES = re.compile(r"segmentation(object|class(?!aug\b)\w)|visuali[sz]ation|gtcoarse", re.IGNORECASE)
MASK_ENDING = re.compile(r"[_\-.](masks?|label|gt|seg|segmentation)$", re.IGNORECASE)
FURTHER_MASK = re.compile(r"(?<=[_\-.]mask)[_\- ]?\d{1,2}$", re.IGNORECASE)
# These mark a mask only inside a folder of masks.
SHORT_ENDING = re.compile(r"(_gtFine_(label|instance)Ids|_inst(ances?)?|_[LmP])$")


def read(tree: Tree) -> Dataset[Mask] | None:
    """Read photos and their masks, or return none where no image has a mask."""
    pictures = tree.images if tree.is_folder else []
    pictures = [path for path in pictures if not OTHER_PICTURES.search("/".join(tree.folders_of(path)))]
    masks = sorted(path for path in pictures if is_mask(tree, path))
    photos = sorted({*pictures} - {*masks}) if masks else []
    if cityscapes := any(path.stem.endswith("_gtFine_labelIds") for path in masks):
        masks = [path for path in masks if path.stem.endswith("_labelIds")]
    if not (pairs := pair_masks(tree, photos, masks, cityscapes)):
        return None

    kinds = {mask.parent.name.casefold() for masks in pairs.values() for mask in masks}
    is_voc = bool(kinds & {VOC_MASKS, VOC_MORE_MASKS})
    leave_unpaired(tree, photos, pairs, is_voc)
    layout, known = legends.recognise(tree, photos, is_voc, cityscapes)
    targets = _by_class_folders(tree, pairs) or palettes.reconcile(tree, _by_photo(tree, pairs, known))
    placed = list(voc.in_splits(tree, pairs, voc.image_sets(tree, "segmentation", "segmentationaug")))
    if VOC_MORE_MASKS in kinds:
        placed = _with_more_masks(tree, placed, [*pairs])
    samples = ((split, Sample(tree.name(photo), photo, targets[photo])) for split, photo in placed)
    return Dataset(tree.source, by_split(samples), layout)


def is_mask(tree: Tree, path: Path) -> bool:
    if str(path) in tree.masks:
        return True
    # The nearest telling folder decides: images_and_masks/images holds images.
    for words in map(words_of, reversed(tree.folders_of(path))):
        if {"image", "images", "img", "imgs"} & set(words) and not MASK_WORDS & set(words):
            break
        if MASK_WORDS & set(words):
            return True
    return bool(MASK_ENDING.search(FURTHER_MASK.sub("", path.stem)))


def pair_masks(tree: Tree, photos: list[Path], masks: list[Path], cityscapes: bool) -> dict[Path, list[Path]]:
    index, by_folder = Index(tree, photos), defaultdict(list)
    for mask in masks:
        by_folder[mask.parent].append(mask)

    def photo_name(mask: Path) -> str:
        stem = MASK_ENDING.sub("", FURTHER_MASK.sub("", mask.stem))
        stem = SHORT_ENDING.sub("_leftImg8bit" if cityscapes else "", stem)
        return next(filter(index.knows, (mask.stem, stem)), tree.masks.get(str(mask), stem))

    found = index.find_all([NameList([*map(photo_name, masks)], masks[0]) for masks in by_folder.values()])
    pairs = defaultdict(list)
    for folder_masks, their_photos in zip(by_folder.values(), found, strict=True):
        for mask, photo in zip(folder_masks, their_photos, strict=True):
            if isinstance(photo, Path):
                pairs[photo].append(mask)
            elif not photo.rivals and index.knows(start := re.sub(r"[_\- ][^_\- ]+$", "", photo_name(mask))):
                tree.skip(mask, f"a further mask of {start}, or one whose own image is missing")
            else:
                photo.skip_sidecar(tree, mask)
    return pairs


def leave_unpaired(tree: Tree, photos: list[Path], pairs: dict[Path, list[Path]], is_voc: bool) -> None:
    """Account for the photos that have no mask. VOC has masks for a part of its photos, so there it is no fault."""
    folders = {photo.parent for photo in pairs}
    for photo in (photo for photo in photos if photo not in pairs and photo.parent in folders):
        tree.set_aside([photo]) if is_voc else tree.skip(photo, "it has no mask")


def _by_class_folders(tree: Tree, pairs: dict[Path, list[Path]]) -> dict[Path, Mask] | None:
    """Join the masks of each class's folder into one for each photo.

    Where `masks/` has a folder for each class, and photos have a black and white mask in several of them.
    """
    folders = {mask.parent for masks in pairs.values() for mask in masks}
    names = sorted({portable(folder.name) for folder in folders})
    are_classes = not any(MASK_WORDS & {*words_of(name)} or tree.split_in([name]) for name in names)
    # Folders that differ only in a number hold the work of several people.
    is_numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1 and not names[0].startswith("class")
    if not are_classes or is_numbered or not any(len({mask.parent for mask in masks}) > 1 for masks in pairs.values()):
        return None
    tree.say(f"Taking each folder of masks for a class: {some(names)}.")
    legend = Legend.numbered((BACKGROUND, *(name for name in names if name != BACKGROUND)), (IGNORED,))
    targets = {}
    for photo, photo_masks in pairs.items():
        layers = tuple((mask, legend.names.index(portable(mask.parent.name))) for mask in photo_masks)
        targets[photo] = Mask(photo_masks[0], legend, drawing=Layers(layers))
        for mask in photo_masks:
            tree.use(mask)
    return targets


def _by_photo(tree: Tree, pairs: dict[Path, list[Path]], known: Legend | None) -> dict[Path, Mask]:
    finder, targets = legends.Finder(tree), {}
    for photo, (first, *others) in pairs.items():
        parts = [mask for mask in others if mask.parent == first.parent and FURTHER_MASK.search(mask.stem)]
        for mask in (first, *parts):
            tree.use(mask)
        for mask in (mask for mask in others if mask not in parts):
            if mask.parent.name.casefold() == VOC_MORE_MASKS:
                tree.set_aside([mask])
            else:
                tree.skip(mask, f"a second mask of {photo}, for which {first} is used")
        if parts:
            tree.note(photo, "several masks, which are joined")
        drawing = Layers(tuple((mask, None) for mask in (first, *parts))) if parts else None
        targets[photo] = Mask(first, known or finder.of(first), drawing=drawing)
    own_legends = list(dict.fromkeys(mask.legend for mask in targets.values() if mask.legend))
    if len(own_legends) < 2:
        return targets
    tree.say("The folders have different lists of classes, which are matched by name.")
    joint = Legend.numbered(tuple(dict.fromkeys(name for legend in own_legends for name in legend.names)), (IGNORED,))
    return {
        photo: replace(mask, legend=joint, drawing=Renumbered(mask.path, mask.legend or joint, joint.names))
        for photo, mask in targets.items()
    }


def _with_more_masks(tree: Tree, placed: list[tuple[str, Path]], photos: list[Path]) -> list[tuple[str, Path]]:
    """Add VOC's augmented training set: as listed, or else every photo with a mask that is not held out."""
    lists = [path for path in tree.with_suffix(".txt") if re.fullmatch(r"train_?aug", path.stem, re.IGNORECASE)]
    held_out = [(split, photo) for split, photo in placed if role(split) in ("val", "test")]
    if not lists and not held_out:
        return [(UNSPLIT, photo) for photo in photos]
    listed = [photo for _, photo in voc.in_splits(tree, photos, [("train", lists[0])])] if lists else photos
    excluded = {photo for _, photo in held_out}
    train = [("train", photo) for photo in dict.fromkeys(listed) if photo not in excluded]
    tree.say(f"Training on the {len(train):,} photos of the augmented set, with SegmentationClassAug.")
    return train + held_out

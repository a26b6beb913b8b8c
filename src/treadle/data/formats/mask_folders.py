"""Images beside masks of the same names: plain paired folders, Pascal VOC and Cityscapes."""

import re
from pathlib import Path

from treadle.data.formats import legends, voc
from treadle.data.formats.tree import Index, Tree, by_split, words_of
from treadle.data.samples import Dataset, Sample, Skips
from treadle.data.structures.masks import Legend, Mask, colour

MASK_WORDS = frozenset(
    ["mask", "masks", "label", "labels", "annotation", "annotations", "annot", "ann", "gt", "groundtruth", "truth",
     "trimaps", "segmentationclass", "trainannot", "valannot", "testannot", "gtfine"]
)  # fmt: skip
OTHER_PICTURES = re.compile(r"segmentation(object|class.)|visuali[sz]ation|gtcoarse", re.IGNORECASE)
MASK_ENDING = re.compile(r"[_\-.](mask|label|gt|seg|segmentation)$", re.IGNORECASE)
# These mark a mask only inside a folder of masks.
SHORT_ENDING = re.compile(r"(_gtFine_labelIds|_[LmP])$")
CITYSCAPES_IDS = {
    "road": 7, "sidewalk": 8, "building": 11, "wall": 12, "fence": 13, "pole": 17, "traffic light": 19,
    "traffic sign": 20, "vegetation": 21, "terrain": 22, "sky": 23, "person": 24, "rider": 25, "car": 26,
    "truck": 27, "bus": 28, "train": 31, "motorcycle": 32, "bicycle": 33,
}  # fmt: skip
CITYSCAPES = Legend(
    tuple(CITYSCAPES_IDS),
    tuple((number,) for number in CITYSCAPES_IDS.values()),
    tuple(sorted(set(range(34)) - set(CITYSCAPES_IDS.values()))),
)
PASCAL = Legend(
    voc.CLASSES,
    tuple((number, colour(*voc.palette_colour(number))) for number in range(len(voc.CLASSES))),
    (legends.VOC_BORDER,),
)


def read(tree: Tree, skips: Skips) -> Dataset[Mask] | None:
    """None where no image has a mask."""
    pictures = [path for path in tree.images if not OTHER_PICTURES.search(str(Path(tree.name(path)).parent))]
    masks = {path for path in pictures if _is_mask(tree, path)}
    photos = [path for path in pictures if path not in masks]
    cityscapes = any(path.stem.endswith("_gtFine_labelIds") for path in masks)
    index = Index(tree, photos)
    pairs: dict[Path, Path] = {}
    unpaired = []
    for mask in sorted(masks):
        if cityscapes and not mask.stem.endswith("_labelIds"):
            continue
        stem = SHORT_ENDING.sub("_leftImg8bit" if cityscapes else "", MASK_ENDING.sub("", mask.stem))
        photo = index.find(mask.name, mask) or index.find(f"{stem}.png", mask)
        if photo is None or photo in pairs:
            unpaired.append(mask)
        else:
            pairs[photo] = mask
    if not pairs:
        return None

    is_voc = any(mask.parent.name.casefold() == "segmentationclass" for mask in pairs.values())
    for mask in unpaired:
        skips.add(mask, "a mask without an image of its own")
    folders = {photo.parent for photo in pairs}
    for photo in photos:
        if photo not in pairs and photo.parent in folders and not is_voc:  # VOC has masks for a part of its photos.
            skips.add(photo, "it has no mask")
    legend = CITYSCAPES if cityscapes else legends.find(tree) or (PASCAL if is_voc and _is_pascal(tree) else None)
    samples = [Sample(tree.name(photo), photo, Mask(mask, legend)) for photo, mask in pairs.items()]
    layout = "Cityscapes" if cityscapes else "Pascal VOC" if is_voc else "images and masks"
    return Dataset(tree.source, by_split(voc.in_splits(tree, samples, "segmentation", skips)), layout)


def _is_pascal(tree: Tree) -> bool:
    """Other data borrows VOC's layout, but not its classes, nor file names such as 2007_000032."""
    return all(re.fullmatch(r"20(0[7-9]|1[0-2])_\d{6}", path.stem) for path in tree.images)


def _is_mask(tree: Tree, path: Path) -> bool:
    folders = [words_of(name) for name in tree.name(path).split("/")[:-1]]
    # The nearest telling folder decides: images_and_masks/images holds images.
    for words in reversed(folders):
        if {"image", "images", "img", "imgs"} & set(words) and not MASK_WORDS & set(words):
            break
        if MASK_WORDS & set(words):
            return True
    return bool(MASK_ENDING.search(path.stem))

"""Telling masks from the photos that they lie among: by their names, and then by a look at a few."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from treadle.data.sources.images import DamagedImageError, Decoder
from treadle.errors import UserError

MASK_WORD = r"(?:cp_)?masks?|labels?|gt|ground[_\- ]?truth|segm?|segmentation|annotations?|anno|alpha|matte|trimaps?"
MASK_AFFIX = re.compile(rf"[_\-. ](?:{MASK_WORD})(?:[_\- ]?\d{{1,2}})?$|^(?:{MASK_WORD})(?:[_\-. ]|(?=\d))")
PHOTO_AFFIX = re.compile(r"[_\-. ](?:img|image|photo|sat|raw|rgb)$|^(?:img|image|photo)[_\-. ]?")
MASK_FOLDER = re.compile(rf"(?<![a-z])(?:{MASK_WORD})(?![a-z])")
PHOTO_FOLDER = re.compile("image|img")
LOSSLESS = ("png", "bmp", "gif", "tif", "tiff")
LOOKED_AT = 8
# In a mask nearly every pixel is like its neighbour. JPEG smears the edges of a black and white one.
LEAST_FLAT, MOST_GREY = 0.8, 0.1

Candidate = tuple[str, str]
"""The location of a file that is named as a mask, and that of its photo."""


def find_masks(
    root: Path, files: Iterable[tuple[Path, str]], read: Callable[[str], bytes], max_pixels: int
) -> dict[str, str]:
    """Find the masks among images, given by folder and name. Returns each one's location, with its photo's stem."""
    by_folder = defaultdict[Path, list[str]](list)
    for folder, name in files:
        by_folder[folder].append(name)
    namings = defaultdict[object, list[Candidate]](list)
    of_masks = {folder for folder in by_folder if _is_for_masks(root, folder)}
    for folder in by_folder.keys() - of_masks:
        for naming, mask, photo in _pair_within(by_folder[folder]):
            namings[naming].append((str(folder / mask), str(folder / photo)))
    photos = _by_core({folder: by_folder[folder] for folder in sorted(by_folder.keys() - of_masks)}) if of_masks else {}
    for folder in of_masks:
        for name in by_folder[folder]:
            if photo_place := photos.get(_core(name)):
                namings[folder].append((str(folder / name), photo_place))
    confirmed = (pairs for pairs in namings.values() if _look_like_masks(sorted(pairs), read, Decoder(max_pixels)))
    return {mask: Path(photo).stem for pairs in confirmed for mask, photo in pairs}


def _is_for_masks(root: Path, folder: Path) -> bool:
    """Say whether a folder, or the one above it, is named for masks."""
    parts = folder.relative_to(root).parts if folder.is_relative_to(root) else folder.parts
    for part in map(str.casefold, reversed(parts[-2:])):
        if PHOTO_FOLDER.search(part):
            return False
        if MASK_FOLDER.search(part):
            return True
    return False


def _parted(name: str) -> tuple[str, str]:
    stem, _, extension = name.casefold().rpartition(".")
    return stem, extension


def _core(name: str) -> str:
    """Return what a photo's name and its mask's have in common."""
    return PHOTO_AFFIX.sub("", MASK_AFFIX.sub("", _parted(name)[0]))


def _by_core(by_folder: dict[Path, list[str]]) -> dict[str, str]:
    return {_core(name): str(folder / name) for folder, names in by_folder.items() for name in names}


def _pair_within(names: list[str]) -> Iterable[tuple[str, str, str]]:
    """Pair the files of one folder. Yields the way of naming, a mask's name and its photo's."""
    marked = {name for name in names if MASK_AFFIX.search(_parted(name)[0])}
    plain = sorted(name for name in names if name not in marked)
    photos = {_core(name): name for name in plain} if marked else {}
    yield from (("by a word", name, photos[_core(name)]) for name in marked if _core(name) in photos)
    if len({_parted(name)[1] for name in plain}) > 1:
        by_stem = defaultdict(list)
        for name in plain:
            by_stem[_parted(name)[0]].append(name)
        for twins in (twins for twins in by_stem.values() if len(twins) == 2):
            for mask, photo in (twins, twins[::-1]):
                if _parted(mask)[1] in LOSSLESS:
                    yield f"{_parted(mask)[1]} beside {_parted(photo)[1]}", mask, photo


def _look_like_masks(pairs: list[Candidate], read: Callable[[str], bytes], decoder: Decoder) -> bool:
    """Say whether most of a few such files are flatter than their photos. A class may be called mask too."""

    def flatness(location: str) -> float:
        with suppress(DamagedImageError, UserError), decoder.opened(Path(location), read(location)) as image:
            values = np.asarray(image)
            if image.format == "JPEG" and ((values > 16) & (values < 240)).mean() < MOST_GREY:
                values = values > 127
            return float((values[:, 1:] == values[:, :-1]).mean()) if values.shape[1] > 1 else 0
        return 0

    chosen = pairs[:: 1 + len(pairs) // LOOKED_AT]
    votes = [(flat := flatness(mask)) >= LEAST_FLAT and flat > flatness(photo) for mask, photo in chosen]
    return 2 * sum(votes) > len(votes)

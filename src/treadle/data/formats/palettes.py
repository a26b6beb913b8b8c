"""Masks with palettes that disagree. A program that shrinks PNGs numbers each file's colours anew."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from treadle.data.reading.tree import Tree
from treadle.data.samples import UNSCANNED
from treadle.data.sources import images
from treadle.data.sources.images import DamagedImageError, Decoder
from treadle.data.structures import masks
from treadle.data.structures.drawings import Coloured
from treadle.data.structures.masks import COLOUR, Mask
from treadle.errors import UserError


def reconcile(tree: Tree, targets: dict[Path, Mask]) -> dict[Path, Mask]:
    """Have the masks read by their colours, where one index has different colours in different files."""
    plain = [mask for mask in targets.values() if mask.drawing is None]
    uses = _colours_in_use(tree, [mask.path for mask in plain])
    colours_of, ids_of = defaultdict(list), defaultdict(list)
    for value, colour in uses:
        colours_of[value].append(colour)
        ids_of[colour].append(value)
    clashes = [(value, colours) for value, colours in colours_of.items() if len(colours) > 1]
    if not clashes:
        return targets
    value, (first, second, *_) = clashes[0]
    problem = (
        f"The palettes of {uses[value, first]} and {uses[value, second]} differ: the id {value} is "
        f"{masks.channels(first)} in one and {masks.channels(second)} in the other."
    )
    legend = plain[0].legend
    if legend is None or any(value >= COLOUR for values in legend.values for value in values):
        tree.say(f"{problem} So the masks are read by their colours.")
        return {photo: replace(mask, drawing=mask.drawing or Coloured(mask.path)) for photo, mask in targets.items()}
    if any(len(ids) > 1 for ids in ids_of.values()):
        raise UserError(f"{problem} The list of classes has no colours. Add each class's, or save one palette.")
    tree.warn(f"{problem} The ids are taken as the classes, since the list of classes has no colours.")
    return targets


def _colours_in_use(tree: Tree, paths: list[Path]) -> dict[tuple[int, int], Path]:
    """Find each pair of an index and its colour, with a file that uses it. Nothing where all have one palette."""
    decoder = Decoder(tree.context.max_pixels)

    def read_palette(path: Path) -> tuple[int, ...]:
        tree.disk.watch(path)
        with suppress(DamagedImageError):  # The scan names it.
            return tuple(masks.palette(path, images.read(path), decoder))
        return ()

    def read_pairs(path: Path) -> list[tuple[int, int]]:
        with suppress(DamagedImageError, IndexError):
            if palette := read_palette(path):
                used = np.unique(masks.read(path, images.read(path), UNSCANNED, decoder)).tolist()
                return [(value, palette[value]) for value in used]
        return []

    if len({*tree.context.in_threads(read_palette, paths, "Reading masks")} - {()}) < 2:
        return {}
    found = zip(paths, tree.context.in_threads(read_pairs, paths, "Reading masks"), strict=True)
    return {pair: path for path, pairs in found for pair in pairs}

"""Deciding what the values in a dataset's masks mean."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from treadle.data import spelling
from treadle.data.samples import Sample
from treadle.data.structures import masks
from treadle.data.structures.masks import COLOUR, IGNORED, Legend, Mask, grey_level
from treadle.errors import UserError, did_you_mean
from treadle.messages import log, some

BLACK, WHITE = 0, 255
MOST_VALUES_ALONG_EDGES = 24
MOST_USUAL_IGNORED = 0.2


def check_masks(samples: Sequence[Sample[Mask]], ignore: int | None) -> None:
    """Say what is ignored. Without an id to `ignore` that is white, which is refused where it looks like a class."""
    _tell_of_ignored(legend_of(samples, WHITE if ignore is None else ignore), samples, ignore)


def legend_of(samples: Sequence[Sample[Mask]], ignore: int) -> Legend:
    """Find the classes to learn: those that the dataset lists, or else the values that its masks hold."""
    listed = samples[0].target.legend
    present = {value for sample in samples for value in sample.target.values}
    ids = {grey_level(value) for value in present}
    if WHITE in ids and ids <= {BLACK, WHITE} and ignore == WHITE and (listed is None or len(listed.names) <= 2):
        return _binary(listed)
    if listed:
        legend = Legend(listed.names, listed.values, (*listed.ignored, ignore))
    elif None in ids:
        colours = sorted(value for value in present if value >= COLOUR)
        legend = Legend(tuple(f"#{value - COLOUR:06x}" for value in colours), tuple((value,) for value in colours))
    else:
        _refuse_smoothed(samples)
        used = sorted(value for value in ids - {ignore} if value is not None)
        # Small gaps are filled, so that a class's number is its id.
        used = list(range(max(used, default=0) + 1)) if not used or _are_ids(used) else used
        legend = Legend(tuple(map(str, used)), tuple((value,) for value in used), (ignore,))
    if not 2 <= len(legend.names) <= IGNORED:
        raise UserError(
            f"Masks such as {samples[0].target.path} hold {len(legend.names)} classes, and 2 to {IGNORED} can be "
            "learnt. Check --ignore, and that the masks were saved without smoothing."
        )
    return legend


def _are_ids(levels: list[int]) -> bool:
    """Say whether the values look like class ids. Grey levels such as 0 and 128 are not."""
    return levels[0] >= 0 and levels[-1] < 2 * len(levels) + 8


def _refuse_smoothed(samples: Sequence[Sample[Mask]]) -> None:
    """Refuse masks whose edges were smoothed.

    Each grey level along the edges of a smoothed black and white mask would become a class.
    """
    for mask in (sample.target for sample in samples):
        extremes = sum(
            n for value, n in zip(mask.values, mask.pixels, strict=True) if grey_level(value) in (BLACK, WHITE)
        )
        if len(mask.values) > MOST_VALUES_ALONG_EDGES and extremes > 0.8 * sum(mask.pixels):
            raise UserError(
                f"{mask.path} is black and white with {len(mask.values) - 2} greys along its edges. Threshold the "
                "masks, or list their classes in classes.txt."
            )


def _binary(listed: Legend | None) -> Legend:
    names = ("background", "foreground")
    if listed and len(listed.names) == 2 and any(grey_level(value) == WHITE for value in listed.values[0]):
        names = listed.names[1], listed.names[0]
    elif listed:
        names = ("background", *listed.names)[-2], listed.names[-1]
    return Legend(names, ((BLACK,), (WHITE,)))


def _tell_of_ignored(legend: Legend, samples: Sequence[Sample[Mask]], ignore: int | None) -> None:
    numbers = numbering(legend, samples)
    pixels = pixels_per_class(samples, numbers)
    if not pixels[IGNORED]:
        return
    share, ignored = pixels[IGNORED] / pixels.sum(), [value for value, number in numbers.items() if number == IGNORED]
    which = some([masks.shown(value) for value in ignored], 3)
    pixels_taken, levels = f"{pixels[IGNORED]:,} of the masks' pixels, {share:.1%}", set(map(grey_level, ignored))
    if ignore is None and WHITE in levels and _white_is_a_class(samples, share):
        raise UserError(
            f"255 usually marks pixels to ignore, but looks like a class here, with {pixels_taken}. If it is a class, "
            "give --ignore 256. If not, give --ignore 255."
        )
    is_chosen = (WHITE if ignore is None else ignore) in levels
    log.info(f"Ignoring {pixels_taken}: those with {which}." + " --ignore chooses that id." * is_chosen)


def _white_is_a_class(samples: Sequence[Sample[Mask]], share: float) -> bool:
    """Say whether white looks like a class.

    It is the last of evenly spread greys, or the only foreground of several masks, or covers much.
    """
    levels = [{grey_level(value) for value in sample.target.values} for sample in samples]
    others = sorted(level for level in set.union(*levels) - {WHITE} if level is not None)
    is_spread = samples[0].target.legend is None and bool(others) and not _are_ids(others)
    return is_spread or share > MOST_USUAL_IGNORED or 10 * levels.count({BLACK, WHITE}) > len(levels)


def numbering(model: Legend, samples: Sequence[Sample[Mask]]) -> dict[int, int]:
    """Return the model's class number for every value in these masks.

    Classes that the dataset names are matched by name.
    """
    listed = samples[0].target.legend
    source = listed if listed and model.values != ((BLACK,), (WHITE,)) else model
    meanings = {value: name for name, values in zip(source.names, source.values, strict=True) for value in values}
    ids_ignored = {value for value in (*model.ignored, *source.ignored) if value < COLOUR or value not in meanings}
    ignored_names = {meanings[value] for value in ids_ignored if value in meanings}
    numbers: dict[int, int] = {}
    for sample in samples:
        for value in set(sample.target.values) - numbers.keys():
            spellings = (value, _colour_of(value, sample.target), grey_level(value))
            key = next((key for key in spellings if key in meanings or key in ids_ignored), None)
            name = meanings.get(key) if key is not None else None
            if key in ids_ignored or name in ignored_names:
                numbers[value] = IGNORED
            elif name is None:
                raise UserError(
                    f"{sample.target.path} holds {masks.shown(value)}, which is none of the {len(source.names)} "
                    "classes. Add it to the dataset's class list, or pass its id as --ignore."
                )
            elif (number := spelling.places([name], model.names)[0]) < 0:
                raise UserError(
                    f"{sample.target.path} holds the class {name}, which the model lacks."
                    + did_you_mean(name, model.names)
                )
            else:
                numbers[value] = number
    return dict(sorted(numbers.items()))


def _colour_of(value: int, mask: Mask) -> int | None:
    return mask.palette[mask.values.index(value)] if mask.palette else None


def never_predicted(legend: Legend) -> list[int]:
    """List the classes that are listed and yet ignored, such as an "unlabelled" one."""
    return [number for number, values in enumerate(legend.values) if values[0] < COLOUR and values[0] in legend.ignored]


def pixels_per_class(samples: Sequence[Sample[Mask]], numbers: dict[int, int]) -> NDArray[np.int64]:
    pixels = np.zeros(IGNORED + 1, np.int64)
    for sample in samples:
        np.add.at(pixels, [numbers[value] for value in sample.target.values], sample.target.pixels)
    return pixels


def class_weights(
    asked: Sequence[str | float], samples: Sequence[Sample[Mask]], numbers: dict[int, int], classes: int
) -> list[float]:
    if asked == ("none",):
        return [1.0] * classes
    if asked != ("balanced",):
        if len(asked) != classes:
            raise UserError(
                f"--class-weights has {len(asked)} numbers, and the dataset {classes} classes. Give one each."
            )
        return list(map(float, asked))
    pixels = pixels_per_class(samples, numbers)
    # ENet's rule, which stays bounded for a class that is nearly absent.
    return [1 / math.log(1.1 + share) for share in pixels[:classes] / max(1, pixels[:classes].sum())]

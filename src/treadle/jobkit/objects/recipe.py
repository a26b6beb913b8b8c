"""The options of the jobs that find objects."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from treadle.config.inference import EvalOptions, PredictOptions, threshold_option
from treadle.config.options import AUTO, Auto, Names, Options, Repeated, Share, SizeOption, option
from treadle.config.recipe import JOINED, OPTIMISER_BY_NETWORK, Augmentation, Optimiser, Recipe, ScaleRange

ONE_STAGE = "onestage"
NETWORK = (
    "joined adds a thin branch on the pixels to a transformer. Auto takes it on a frozen DINOv2, and else onestage."
)
SMALLEST_TILE = 32
TILE = "Cut images into overlapping tiles with a longer side of this many pixels; 0 for whole images."


def _tile(side: int) -> int:
    if 0 < side < SMALLEST_TILE:
        raise ValueError(f"give at least {SMALLEST_TILE} pixels, or 0 for whole images")
    return side


def _line(numbers: tuple[float, ...]) -> tuple[float, ...]:
    if len(numbers) != 4 or numbers[:2] == numbers[2:]:
        raise ValueError("give two different points, as X1,Y1,X2,Y2")
    return numbers


def _zone(numbers: tuple[float, ...]) -> tuple[float, ...]:
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError("give three or more corners, as X1,Y1,X2,Y2,X3,Y3")
    return numbers


TileSide = Annotated[NonNegativeInt, AfterValidator(_tile)]


class ObjectRecipe(Augmentation, Recipe):
    title = "Detection"
    usual_batch_size = 16
    lent_networks = (ONE_STAGE, JOINED)
    network: Auto[Literal["onestage", "joined"]] = option(AUTO, f"Treadle's own detectors. {NETWORK}")
    optimizer: Auto[Optimiser] = option(AUTO, OPTIMISER_BY_NETWORK)
    scale: Auto[ScaleRange] = option(
        AUTO,
        "The least and most random scale around that at which an image fits. Auto is 0.75 1.33, less in tiles.",
    )
    mosaic: Auto[Share] = option(
        AUTO, "The share of samples that are made of four images. Auto is 0.5, unless the network does better without."
    )
    max_detections: Auto[PositiveInt] = option(
        AUTO, "The most boxes that the network lists at once. Auto is 300, or twice the most in the training data."
    )
    tile: Auto[TileSide] = option(AUTO, f"{TILE} Auto tiles where objects would be too small in a whole image.")


class RegionRecipe(ObjectRecipe):
    """The recipe of a job that takes a second look at each box."""

    max_detections: Auto[PositiveInt] = option(
        AUTO, "The most objects that the network lists at once. Auto is 30, or twice the most in the training data."
    )


class Finding(Options):
    """How a stored model looks for objects."""

    title = "Detection"
    size: Auto[SizeOption] = option(AUTO, "The network's input, as N or WxH. Auto is the size that it trained at.")
    tile: Auto[TileSide] = option(AUTO, f"{TILE} Auto is as it trained.")
    iou: Auto[Annotated[float, Field(gt=0, le=1)]] = option(
        AUTO, "Drop a box that overlaps a better one of its class by more than this. Auto is the network's own."
    )
    classes: Names = option((), "Only the objects of these classes.")


class ObjectPredictOptions(Finding, PredictOptions):
    title = "Detection"
    threshold: Auto[Share] = threshold_option("boxes")
    track: bool = option(False, "Give each object of a video an id that it keeps from frame to frame.")
    line: Repeated[tuple[Annotated[tuple[float, ...], AfterValidator(_line)], ...]] = option(
        (), "Track, and count what crosses the line X1,Y1,X2,Y2, in pixels. It can be repeated."
    )
    zone: Repeated[tuple[Annotated[tuple[float, ...], AfterValidator(_zone)], ...]] = option(
        (), "Track, and count what enters the polygon X1,Y1,X2,Y2,X3,Y3,... and for how long. It can be repeated."
    )

    @property
    def tracks(self) -> bool:
        return bool(self.track or self.line or self.zone)


class ObjectEvalOptions(Finding, EvalOptions):
    title = "Detection"
    threshold: Auto[Share] = threshold_option("boxes", scoring=True)

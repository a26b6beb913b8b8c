"""The options of `track`."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from treadle.config.inference import PredictOptions
from treadle.config.options import AUTO, Auto, Listed, Location, Share, SizeOption, option
from treadle.config.recipe import Augmentation, JobOptions, Recipe


class TrackRecipe(Augmentation, Recipe):
    title = "Tracking"
    usual_batch_size = 16
    locations = (*Recipe.locations, "stills")

    network: Literal["siamrpn"] = option("siamrpn", "A region proposal head on the correlation of two crops.")
    size: SizeOption = option(
        (255, 255), "The search crop's side, rounded to a multiple of 32 less 1. The template has half."
    )
    stills: Location | None = option(None, "A detection dataset whose objects make training pairs too.")
    tune_backbone: Auto[Literal["all", "none"]] = option(
        AUTO, "Whether the backbone trains. Auto is none where it is pretrained and there are under 1,000 objects."
    )
    negative_pairs: Share = option(0.05, "The share of pairs whose search crop lacks the template's object.")
    patch_pairs: Auto[Share] = option(
        AUTO, "The share that follow a random patch of one frame. Auto is 0.5 below 1,000 objects, and else 0."
    )
    box_weight: NonNegativeFloat = option(1.2, "The weight of the box loss.")


class TrackPredictOptions(PredictOptions):
    title = "Tracking"

    box: Listed[tuple[float, float, PositiveFloat, PositiveFloat]] | None = option(
        None, "The object in the first frame, as X,Y,W,H."
    )


OPTIONS = JobOptions("one object through a video", TrackRecipe, predict=TrackPredictOptions)

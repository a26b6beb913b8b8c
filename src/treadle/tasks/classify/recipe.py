"""The options of `classify`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from treadle.tasks.options import BelowOne, option
from treadle.tasks.recipe import Augmentation, JobOptions, PredictOptions, Recipe


class ClassifyRecipe(Augmentation, Recipe):
    title = "Classification"
    network: Literal["linear"] = option("linear", "One linear layer on the backbone's pooled features.")
    label_column: str | None = option(None, "The column of a CSV that holds the labels, where that is not plain.")
    balance: bool = option(False, "Draw every class equally often.")
    label_smoothing: BelowOne = option(0.1, "The share of each target that is spread over all classes.")
    dropout: BelowOne = option(0.0, "Dropout before the linear layer.")
    crop: Annotated[float, Field(gt=0, le=1)] = option(
        0.65, "The least share of its area that a random crop keeps; 1 for no cropping."
    )
    cutout: NonNegativeInt = option(0, "The side in pixels of a square that is greyed out at random.")
    mixup: NonNegativeFloat = option(0.0, "Blend pairs of images, by a Beta distribution with this alpha.")
    cutmix: NonNegativeFloat = option(0.0, "Paste part of one image on another, likewise.")


class ClassifyPredictOptions(PredictOptions):
    top_k: PositiveInt | None = option(None, "List this many of the likeliest classes too.")


OPTIONS = JobOptions("which class a picture shows", ClassifyRecipe, predict=ClassifyPredictOptions)

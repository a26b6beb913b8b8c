"""The options of jobs that learn one label per picture."""

from typing import Any, ClassVar

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from treadle.config.inference import EmbeddingOptions, EvalOptions, ExplanationOptions
from treadle.config.options import AUTO, Auto, BelowOne, Options, Share, option
from treadle.config.recipe import Cropping, CroppingRecipe


class Mixing(Cropping):
    cutout: NonNegativeInt = option(0, "The side in pixels of a square that is greyed out at random.")
    mixup: NonNegativeFloat = option(0.0, "Blend pairs of images, by a Beta distribution with this alpha.")
    cutmix: NonNegativeFloat = option(0.0, "Paste part of one image on another, likewise.")


class ClassificationRecipe(Mixing, CroppingRecipe):
    title = "Classification"
    unaugmented: ClassVar[dict[str, Any]] = CroppingRecipe.unaugmented | {"cutout": 0, "mixup": 0, "cutmix": 0}
    label_column: str | None = option(None, "The column of a CSV that holds the labels, where that is not plain.")
    balance: bool = option(False, "Draw every class equally often.")
    label_smoothing: BelowOne = option(0.1, "The share of each target that is spread over all classes.")


class Answering(Options):
    title = "Classification"
    threshold: Auto[Share] = option(AUTO, "An answer with a lower score is unsure. Auto is the model's own.")


class ClassificationEvalOptions(Answering, EvalOptions):
    pass


class ClassificationPredictOptions(Answering, EmbeddingOptions):
    title = "Classification"
    top_k: PositiveInt | None = option(None, "List this many of the likeliest classes too.")


class PicturePredictOptions(ClassificationPredictOptions, ExplanationOptions):
    title = "Classification"

"""The options of `multitask`."""

from typing import Any, ClassVar, Literal

from treadle.config.inference import EmbeddingOptions, EvalOptions, ExplanationOptions
from treadle.config.options import AUTO, Auto, BelowOne, Names, Share, option
from treadle.config.recipe import Crop, CroppingRecipe, JobOptions

THRESHOLD = "A tag with a lower score is left out, and a class is unsure. Auto is the model's own for each."


class MultitaskRecipe(CroppingRecipe):
    title = "Targets"
    usual: ClassVar[dict[str, Any]] = {}
    network: Literal["linear"] = option("linear", "A linear layer for each column, on the backbone's pooled features.")
    crop: Crop = option(1.0, "The least share of its area that a random crop keeps. Crops change sizes and positions.")
    flip: Literal["none", "horizontal", "vertical", "both"] = option("none", "Flips change positions and directions.")
    color: Auto[Share] = option(AUTO, "How far colours vary. Auto is 0.2, and 0 where a column is a number.")
    targets: Names = option(
        (), "The columns to learn, each as COLUMN[:class|number|tags][:WEIGHT]; NAME=A+B groups 0/1 columns as tags."
    )
    label_smoothing: BelowOne = option(0.05, "The share of a class target that is spread over all classes.")


class MultitaskPredictOptions(EmbeddingOptions, ExplanationOptions):
    title = "Targets"
    threshold: Auto[Share] = option(AUTO, THRESHOLD)


class MultitaskEvalOptions(EvalOptions):
    title = "Targets"
    threshold: Auto[Share] = option(AUTO, THRESHOLD)


OPTIONS = JobOptions(
    "classes, numbers and tags from the columns of a table",
    MultitaskRecipe,
    MultitaskEvalOptions,
    MultitaskPredictOptions,
)

"""The options of `rotated`."""

from treadle.config.options import option
from treadle.config.recipe import JobOptions
from treadle.jobkit.objects.recipe import ObjectEvalOptions, ObjectPredictOptions, ObjectRecipe


class RotatedRecipe(ObjectRecipe):
    title = "Detection"
    turns: bool = option(False, "Turn by random right angles, for aerial and microscope images.")


OPTIONS = JobOptions(
    "where the objects are, as boxes at any angle", RotatedRecipe, ObjectEvalOptions, ObjectPredictOptions
)

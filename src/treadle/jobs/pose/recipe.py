"""The options of `pose`."""

from treadle.config.recipe import JobOptions
from treadle.jobkit.objects.recipe import ObjectEvalOptions, ObjectPredictOptions, RegionRecipe

OPTIONS = JobOptions("objects and their keypoints", RegionRecipe, ObjectEvalOptions, ObjectPredictOptions)

"""The options of `instance`."""

from treadle.config.recipe import JobOptions
from treadle.jobkit.objects.recipe import ObjectEvalOptions, ObjectPredictOptions, RegionRecipe

OPTIONS = JobOptions("objects and a mask for each", RegionRecipe, ObjectEvalOptions, ObjectPredictOptions)

"""What a job from outside the package is built of. `examples/autoencoder.py` is a whole one."""

from treadle.config.options import option
from treadle.config.recipe import CroppingRecipe, JobOptions, Recipe
from treadle.data.augment.colour import as_floats
from treadle.data.samples import Dataset, Sample
from treadle.data.toy.digits import write_class_folders as write_digits
from treadle.engine.evaluation import Scores
from treadle.engine.objective import Objective
from treadle.jobkit import whole
from treadle.jobkit.graphs import Graph
from treadle.jobkit.job import Job, Plan
from treadle.jobkit.pipeline import Pipeline
from treadle.jobkit.pooled import Pooled
from treadle.jobkit.prediction import Prediction
from treadle.jobkit.scoring import BatchScoring, Scoring
from treadle.jobkit.spec import Preprocessing, Spec
from treadle.nn.network import Network

__all__ = [
    "BatchScoring",
    "CroppingRecipe",
    "Dataset",
    "Graph",
    "Job",
    "JobOptions",
    "Network",
    "Objective",
    "Pipeline",
    "Plan",
    "Pooled",
    "Prediction",
    "Preprocessing",
    "Recipe",
    "Sample",
    "Scores",
    "Scoring",
    "Spec",
    "as_floats",
    "option",
    "whole",
    "write_digits",
]

"""What a job from outside the package is built of. `examples/autoencoder.py` is a whole one."""

from treadle.data.colour import as_floats
from treadle.data.digits import write_class_folders as write_digits
from treadle.data.samples import Dataset, Sample
from treadle.engine.evaluation import Scores
from treadle.engine.gradient import Objective
from treadle.nn.network import Network
from treadle.tasks import whole
from treadle.tasks.graphs import Graph
from treadle.tasks.job import Job, Plan
from treadle.tasks.options import option
from treadle.tasks.pooled import Pooled
from treadle.tasks.prediction import Prediction
from treadle.tasks.recipe import CroppingRecipe, JobOptions, Recipe
from treadle.tasks.scoring import BatchScoring, Scoring
from treadle.tasks.spec import Preprocessing, Spec

__all__ = [
    "BatchScoring", "CroppingRecipe", "Dataset", "Graph", "Job", "JobOptions", "Network", "Objective", "Plan", "Pooled",
    "Prediction", "Preprocessing", "Recipe", "Sample", "Scores", "Scoring", "Spec", "as_floats", "option", "whole",
    "write_digits",
]  # fmt: skip

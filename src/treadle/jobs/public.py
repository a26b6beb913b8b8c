"""The names that `treadle.jobs` offers."""

from treadle.config.inference import EvalOptions, PredictOptions
from treadle.config.options import option
from treadle.config.recipe import BaseRecipe, CroppingRecipe, JobOptions, Recipe
from treadle.data.arrays import Pixels, Rows
from treadle.data.augment.colour import as_floats
from treadle.data.context import DataContext
from treadle.data.holding_out import HoldOut
from treadle.data.listing import Annotation, Files, Samples
from treadle.data.samples import Dataset, Facts, Sample, Skips
from treadle.data.sources.cache import Cache
from treadle.data.sources.images import Decoder, Drafts, Size
from treadle.data.sources.preprocessors import Stretched
from treadle.data.sources.store import Store
from treadle.data.splits import Splits
from treadle.data.toy.digits import write_class_folders as write_digits
from treadle.engine.batch_loader import Batch, Draw
from treadle.engine.evaluation import Scores
from treadle.engine.loop import Loop
from treadle.engine.objective import Criterion, Forward, Objective
from treadle.engine.parts import Extension, Update
from treadle.jobkit import whole
from treadle.jobkit.doubts import Column
from treadle.jobkit.foundation_job import Pooled
from treadle.jobkit.graphs import Graph
from treadle.jobkit.job import FitJob, FitPlan, Job, Parts, Plan
from treadle.jobkit.pipeline import Augment, Pipeline, Transform, Views
from treadle.jobkit.prediction import Input, Prediction
from treadle.jobkit.resampling import Bootstrap, Proportion
from treadle.jobkit.scoring import BatchScoring, Scoring
from treadle.jobkit.spec import Preprocessing, Spec
from treadle.nn.backbone import Backbone, Inputs
from treadle.nn.network import Network
from treadle.nn.stored_timm import TimmModel
from treadle.report.figures import Chart, Drawing, Figure, Gallery, Matrix, Table
from treadle.report.pictures import Sketch
from treadle.report.verdict import Estimate

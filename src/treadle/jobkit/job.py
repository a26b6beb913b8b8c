"""What a job provides. Everything else about a run is shared."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from torch import nn

from treadle.config.recipe import BaseRecipe, Draft, JobOptions, Recipe
from treadle.data import joining
from treadle.data.context import DataContext
from treadle.data.formats.folders import images_under
from treadle.data.holding_out import usual_fraction
from treadle.data.listing import Samples
from treadle.data.samples import Dataset, Sample, Target
from treadle.data.scan import scan_samples
from treadle.data.sources.clips import clips_under
from treadle.data.splits import Splits
from treadle.data.toy import digits
from treadle.engine.batch_loader import Batch, BatchLoader, Draw
from treadle.engine.gradient import GradientUpdate
from treadle.engine.muon import hidden_kernels
from treadle.engine.objective import Criterion, Objective
from treadle.engine.optimizers import OptimizerStep, Schedule, fused_optimizer, parameter_groups
from treadle.engine.parts import Extension, Update
from treadle.engine.train_step import Execution, TrainStep
from treadle.errors import UserError
from treadle.jobkit.defaults import Pace
from treadle.jobkit.doubts import Column
from treadle.jobkit.foundation import Budget
from treadle.jobkit.graphs import ComputeFor, Exported, Graph, image_input, on_arrays
from treadle.jobkit.mirroring import Examples
from treadle.jobkit.pipeline import Augment, Pipeline, Transform, Views, apply_transform
from treadle.jobkit.prediction import Compute, Input, Prediction, Predictor
from treadle.jobkit.scoring import Scoring
from treadle.jobkit.spec import Spec
from treadle.messages import log
from treadle.nn.network import Network
from treadle.report.pictures import Sketch, from_floats

BACKBONE = "resnet18.a1_in1k"

Parts = tuple[list[Update], list[Extension]]
B = TypeVar("B", bound=BaseRecipe)
R = TypeVar("R", bound=Recipe)
S = TypeVar("S", bound=Spec)


def schedule_of(recipe: Recipe) -> Schedule:
    warmup = round(recipe.warmup * recipe.epoch_steps)
    milestones = [round(mark * (recipe.length if mark < 1 else recipe.epoch_steps)) for mark in recipe.milestones]
    if warmup > recipe.length:
        log.warning(f"--warmup {recipe.warmup} counts epochs, and this run ends before the rate reaches --lr.")
    if recipe.schedule == "step" and min(milestones, default=0) >= recipe.length:
        log.warning("--milestones count epochs, and this run ends before the first.")
    final = recipe.final_lr / recipe.lr if recipe.lr else 0
    return Schedule(recipe.schedule, warmup, tuple(milestones), recipe.decay_factor, final)


def optimizer_step(recipe: Recipe, network: Network, parameters: Iterable[nn.Parameter] | None = None) -> OptimizerStep:
    """Build the optimiser's step.

    It trains the network's parameters, or those given. Any from outside the network count as its head's.
    """
    trained = list(network.parameters() if parameters is None else parameters)
    head = {*network.head_parameters(), *set(trained).difference(network.parameters())}
    scales = network.lr_scales(recipe.layer_decay)
    undecayed = {parameter for backbone in network.backbones() for parameter in backbone.undecayed()}
    orthogonal = head & hidden_kernels(network.modules()) if recipe.optimizer == "muon" else set()
    rates = recipe.lr, recipe.weight_decay, head, recipe.head_lr_factor, scales
    groups = parameter_groups(trained, *rates, undecayed, orthogonal)
    optimizer = fused_optimizer(recipe.optimizer, groups, recipe.momentum, recipe.betas)
    return OptimizerStep(optimizer, schedule_of(recipe), recipe.clip, scale_loss=recipe.precision == "fp16")


def execution(recipe: Recipe) -> Execution:
    compiles = recipe.compile == "on"
    return Execution(recipe.seed, recipe.precision, recipe.accumulate, compiles, recipe.capture, recipe.sync_batchnorm)


@dataclass(frozen=True)
class Plan(Generic[R, S]):
    """How a job trains on one dataset: `samples` of it remain, and `workers` processes should call `draw`.

    On the device, a batch passes `augment`, the objective's `prepare` and then `transform`, which is the user's.
    With cached features, `draw` names some of the `views`, and the run adds their `features` to each batch.
    """

    recipe: R
    spec: S
    draw: Draw
    objective: Objective
    samples: int
    workers: int = 0
    _: KW_ONLY
    augment: Augment | None = None
    transform: Augment | None = None
    views: Views | None = None

    @classmethod
    def of(cls, recipe: R, spec: S, pipeline: Pipeline, objective: Objective, samples: int, **more: Any) -> Self:
        workers = pipeline.store.workers
        return cls(recipe, spec, pipeline.draw, objective, samples, workers, augment=pipeline.on_device, **more)

    def prepare(self, batch: Batch) -> Batch:
        """Take a batch from what `draw` gave, now on the device, to what the objective takes."""
        for stage in filter(None, (self.augment, self.objective.prepare, self.transform)):
            batch = stage(batch)
        return batch


@dataclass(frozen=True)
class FitPlan(Generic[B, S]):
    """How a job is fitted to the `samples` of one dataset: `fit` sets the weights of a network, in one call."""

    recipe: B
    spec: S
    fit: Callable[[Any], None]
    samples: int


AnyPlan = Plan[Any, Any] | FitPlan[Any, Any]


def batch_loader(recipe: Recipe, plan: Plan[Any, Any], device: torch.device) -> BatchLoader:
    return BatchLoader(plan.draw, recipe.batch_size, device, plan.workers)


def train_step(
    plan: Plan[Any, Any], model: nn.Module, optimizer_step: OptimizerStep, execution: Execution
) -> TrainStep:
    # A graph would freeze whatever a user's function decides on the host.
    execution = replace(execution, capture=execution.capture and plan.transform is None)
    return TrainStep(model, plan.objective, optimizer_step, execution, plan.prepare)


class BaseJob(ABC, Generic[B, S, Target]):
    """One kind of model, with recipes of type B, specs of type S and annotations of type Target.

    A job holds no state, and is pickled to reach other processes.
    """

    name: str
    options: JobOptions
    spec_type: type[S]
    takes_clips = False
    """Whether one prediction is about a clip, and not about a picture."""
    own_backbones: tuple[str, ...] = ()
    """The names that stand for backbones which the job builds itself."""
    run_files: tuple[str, ...] = ()
    """The files that the job writes to a run folder, beside those that every run has."""
    is_calibrated = False
    """Whether a run ends by calibrating the model. The job's `compute` and `graphs` then apply that, `with_flags`."""
    predictor: type[Predictor[Any]] | None = None
    """What predicts over `compute`, and over an `.onnx` file alike. A job without one has a `predict` of its own."""

    def write_digits(self, folder: Path) -> None:
        """Fill `folder` with a small dataset made from the bundled digits: by default, a folder for each digit."""
        digits.write_class_folders(folder)

    @abstractmethod
    def read(self, source: Path, recipe: B, context: DataContext, split_names: Collection[str]) -> Dataset[Target]:
        """Recognise the layout and list its samples. `split_names` are those that the user asked for."""

    def join(self, datasets: Sequence[Dataset[Target]], recipe: B, context: DataContext) -> Dataset[Target]:
        """Make one dataset of several that `read` gave."""
        return joining.join(datasets)

    def inspect(self, samples: Samples[Target], context: DataContext) -> Iterable[Sample[Target]]:
        """Fill in the samples' facts, and leave out those that cannot be used."""
        return scan_samples(samples, context)

    def val_fraction(self, train: Samples[Target]) -> float:
        """Choose the share to hold out, where the dataset has no validation data and the user names no share."""
        return usual_fraction(len(train))

    def divide(self, splits: Splits[Target], recipe: B, context: DataContext) -> Splits[Target]:
        """Return what the run trains and validates on, given the dataset's splits."""
        return splits

    def default_backbone(self, recipe: B) -> str:
        return BACKBONE

    def decide(self, draft: Draft[B], splits: Splits[Target], budget: Budget) -> Pace:
        """Choose the job's own options with `size`, `batch_size` and `epochs`, from the listed samples alone."""
        return Pace()

    def mirror_examples(self, recipe: B, splits: Splits[Target], context: DataContext) -> Examples | None:
        """Give the classes and some examples of each, by which to choose a `flip` that `decide` has left open."""
        return None

    @abstractmethod
    def plan(self, recipe: B, splits: Splits[Target], context: DataContext) -> AnyPlan: ...

    @abstractmethod
    def network(self, spec: S, pretrained: bool) -> Network:
        """Build a new network, on the CPU."""

    def promises(self, recipe: B, spec: S) -> list[tuple[str, str]]:
        """Return further lines of the closing summary, each with its title."""
        return []

    def next_command(self, recipe: B, data: Path) -> list[str]:
        """Return the arguments of the command that the closing summary suggests."""
        scored = [recipe.val_data] if recipe.val_data else [data, *recipe.more_data]
        return ["eval", str(recipe.out), *map(str, scored), *recipe.reading_flags()]

    @abstractmethod
    def metrics(self, spec: S) -> dict[str, bool]:
        """Return the metrics that can pick a best model, the default first, and whether each is better when lower."""

    @abstractmethod
    def evaluation(self, spec: S, samples: Samples[Target], options: Any, context: DataContext) -> Scoring[Any]:
        """Return the scoring of `samples`. `options` is of the type `self.options.eval`."""

    def inputs_in(self, folder: Path) -> Iterable[Path]:
        """List what there is to predict on in a folder."""
        return clips_under(folder) if self.takes_clips else images_under(folder)

    def predict(
        self, network: Network, spec: S, inputs: Sequence[Input], options: Any, context: DataContext
    ) -> Iterator[Prediction]:
        """Give a prediction for each input that can be read. `options` is of the type `self.options.predict`."""
        if self.predictor is None:
            raise NotImplementedError(f"The job {self.name} needs a `predict`.")
        compute = self.compute_for(spec, options, context)(network)
        return self.predictor(spec, options, context).predict(compute, inputs)

    def compute(self, network: Any, spec: S, options: Any, device: torch.device) -> Compute:
        """Give what `graphs` computes, with what the options add to that, as functions on arrays."""
        return Compute({graph.part: on_arrays(graph.compute, device) for graph in self.graphs(network, spec)})

    def compute_for(self, spec: S, options: Any, context: DataContext) -> ComputeFor:
        """Give the way from a network, or from an `.onnx` file in its place, to its `Compute`."""

        def compute(network: nn.Module) -> Compute:
            if isinstance(network, Exported):
                return network.compute
            return self.compute(network, spec, options, context.device)

        return compute

    def census(self, spec: S, samples: Samples[Target]) -> dict[str, int]:
        """Count how much of each class the samples have, for `check`."""
        labels, codes = samples.coded(lambda annotation: annotation.label)
        return {label: number for label, number in zip(labels, np.bincount(codes).tolist(), strict=True) if label}

    def audit_columns(self, recipe: B, samples: Samples[Target]) -> list[Column]:
        """Return what each whole sample is labelled with, for `audit`: by default its class or identity, if it
        has one.
        """
        labels, codes = samples.coded(
            lambda annotation: annotation.label if annotation.label in (annotation.stratum, annotation.group) else ""
        )
        return [Column.of_classes("", [labels[code] for code in codes])] if any(labels) else []

    def graphs(self, network: Network, spec: S) -> list[Graph]:
        """Return what `export` writes."""
        return [Graph(network, image_input(spec), ("outputs",))]


class Job(BaseJob[R, S, Target]):
    """A job that learns by gradient steps."""

    @abstractmethod
    def plan(self, recipe: R, splits: Splits[Target], context: DataContext) -> Plan[R, S]:
        """Prepare the training data. A job without a `decide` resolves its options here."""

    def parts(self, recipe: R, plan: Plan[R, S], network: Network, device: torch.device) -> Parts:
        """Build what each step does, and any extensions that must run before evaluation."""
        step = train_step(plan, network, optimizer_step(recipe, network), execution(recipe))
        return [GradientUpdate(step, batch_loader(recipe, plan, device))], []

    def criterion_objective(self, plan: Plan[R, S], criterion: Criterion) -> Objective:
        """Return the plan's objective with a user's criterion in place of its loss."""
        raise UserError(
            f"{self.name} takes no criterion, because its loss is not one function of outputs and targets. "
            "Leave it out, or write a job of your own."
        )

    def transform_batch(self, spec: S, transform: Transform, batch: Batch) -> Batch:
        """Return a prepared batch with a user's transform applied to its pictures."""
        return batch | {"images": apply_transform(batch["images"], transform)}

    def sketches(self, plan: Plan[R, S], batch: Batch) -> Iterable[Sketch]:
        """Draw each sample of a prepared batch, for `check`."""
        return ((from_floats(image), "") for image in batch["images"])


class FitJob(BaseJob[B, S, Target]):
    """A job that is fitted directly, with no gradient steps. So its recipe has no optimiser and no length."""

    @abstractmethod
    def plan(self, recipe: B, splits: Splits[Target], context: DataContext) -> FitPlan[B, S]:
        """Prepare the training data. A job without a `decide` resolves its options here."""


AnyJob = BaseJob[Any, Any, Any]
StepJob = Job[Any, Any, Any]

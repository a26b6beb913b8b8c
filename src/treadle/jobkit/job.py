"""What a job provides. Everything else about a run is shared."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from treadle.config.recipe import JobOptions, Recipe
from treadle.data.context import DataContext
from treadle.data.formats.folders import images_under
from treadle.data.listing import Samples
from treadle.data.samples import Dataset, Sample, Target
from treadle.data.scan import scanned
from treadle.data.splits import Splits
from treadle.engine.batch_loader import Batch, BatchLoader, Draw
from treadle.engine.gradient import GradientUpdate, Objective
from treadle.engine.parts import Extension, Update
from treadle.jobkit import updates
from treadle.jobkit.graphs import Graph, image_input
from treadle.jobkit.prediction import Input, Prediction
from treadle.jobkit.scoring import Scoring
from treadle.jobkit.spec import Spec
from treadle.nn.network import Network
from treadle.report.pictures import Sketch, from_floats

BACKBONE = "resnet18.a1_in1k"

Parts = tuple[list[Update], list[Extension]]
R = TypeVar("R", bound=Recipe)
S = TypeVar("S", bound=Spec)


@dataclass(frozen=True)
class Plan(Generic[R, S]):
    """How a job trains on one dataset: `samples` of it remain, and `workers` processes should call `draw`."""

    recipe: R
    spec: S
    draw: Draw
    objective: Objective
    samples: int
    workers: int = 0


class Job(ABC, Generic[R, S, Target]):
    """One kind of model, with recipes of type R, specs of type S and annotations of type Target.

    A job holds no state, and is pickled to reach other processes.
    """

    name: str
    options: JobOptions
    spec_type: type[S]

    @abstractmethod
    def write_digits(self, folder: Path) -> None:
        """Fill `folder` with a small dataset that this job can learn, made from the bundled digits."""

    @abstractmethod
    def read(self, source: Path, recipe: R, context: DataContext, split_names: Collection[str]) -> Dataset[Target]:
        """Recognise the layout and list its samples. `split_names` are those that the user asked for."""

    def inspect(self, samples: Samples[Target], context: DataContext) -> Iterable[Sample[Target]]:
        """Fill in the samples' facts, and leave out those that cannot be used."""
        return scanned(samples, context)

    def divide(self, splits: Splits[Target], recipe: R, context: DataContext) -> Splits[Target]:
        """What the run trains and validates on, given the dataset's splits."""
        return splits

    def default_backbone(self, recipe: R) -> str:
        return BACKBONE

    @abstractmethod
    def plan(self, recipe: R, splits: Splits[Target], context: DataContext) -> Plan[R, S]:
        """Prepare the training data, and resolve the job's own options with `size`, `batch_size` and `epochs`."""

    @abstractmethod
    def network(self, spec: S, pretrained: bool) -> Network:
        """A new network, on the CPU."""

    def parts(self, recipe: R, plan: Plan[R, S], network: Network, device: torch.device) -> Parts:
        """What each step does, and any extensions that must run before evaluation."""
        loader = BatchLoader(plan.draw, recipe.batch_size, device, plan.workers)
        optimizer_step = updates.optimizer_step(recipe, network.parameters(), network.head_parameters())
        return [GradientUpdate(network, plan.objective, loader, optimizer_step, updates.execution(recipe))], []

    def next_command(self, recipe: R, data: Path) -> list[str]:
        """The arguments of the command that the closing summary suggests."""
        return ["eval", str(recipe.out), str(recipe.val_data or data)]

    @abstractmethod
    def metrics(self, spec: S) -> dict[str, bool]:
        """The metrics that can pick a best model, the default first, and whether each is better when lower."""

    @abstractmethod
    def evaluation(self, spec: S, samples: Samples[Target], options: Any, context: DataContext) -> Scoring[Any]:
        """The scoring of `samples`. `options` is of the type `self.options.eval`."""

    def inputs_in(self, folder: Path) -> Iterable[Path]:
        """What there is to predict on in a folder."""
        return images_under(folder)

    @abstractmethod
    def predict(
        self, network: Network, spec: S, inputs: Sequence[Input], options: Any, context: DataContext
    ) -> Iterator[Prediction]:
        """A prediction for each input that can be read. `options` is of the type `self.options.predict`."""

    def census(self, spec: S, samples: Samples[Target]) -> dict[str, int]:
        """How much of each class the samples have, for `check`."""
        labels, codes = samples.coded(lambda annotation: annotation.label)
        return {label: number for label, number in zip(labels, np.bincount(codes).tolist(), strict=True) if label}

    def sketches(self, plan: Plan[R, S], batch: Batch) -> Iterable[Sketch]:
        """Each sample of a batch that the objective has prepared, for `check`."""
        return ((from_floats(image), "") for image in batch["images"])

    def graphs(self, network: Network, spec: S) -> list[Graph]:
        """What `export` writes."""
        return [Graph(network, image_input(spec), ("outputs",))]


AnyJob = Job[Any, Any, Any]

"""From a dataset and the options asked for to a plan. `check` goes this far too."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from treadle.config.operation import DataOperation
from treadle.config.recipe import BaseRecipe, Draft
from treadle.data.context import DataContext
from treadle.data.holding_out import HoldOut
from treadle.data.listing import Samples
from treadle.data.samples import Skips
from treadle.data.splits import Splits
from treadle.engine import distributed
from treadle.environment import release_freed_memory
from treadle.errors import UserError, did_you_mean
from treadle.jobkit import datasets, division
from treadle.jobkit.datasets import RunData
from treadle.jobkit.exam import Exam
from treadle.jobkit.job import AnyJob, AnyPlan, B
from treadle.jobkit.prediction import eval_batch_size
from treadle.jobkit.scoring import Scoring
from treadle.messages import once_each
from treadle.nn import catalog
from treadle.nn.network import Network
from treadle.own_files import LABEL_JOURNAL
from treadle.training import identity, weights
from treadle.training.decide.recipe import decide
from treadle.training.identity import Identity
from treadle.training.migrations import read_as_before
from treadle.training.overrides import NO_OVERRIDES, Overrides
from treadle.training.probing import RunProbes
from treadle.training.teacher import Teacher

MOST_LETTERS_IN_A_NAME = 200


@dataclass(frozen=True)
class Prepared:
    """A dataset, read and planned for. `exam` is None where the run does not evaluate."""

    splits: Splits[Any]
    fingerprint: str
    draft: Draft[Any]
    plan: AnyPlan
    network: Network
    has_new_head: bool
    exam: Exam | None
    test: Exam | None
    data: RunData
    teacher: Teacher | None

    @property
    def evaluation(self) -> Scoring[Any] | None:
        return self.exam.scoring if self.exam else None

    @property
    def context(self) -> DataContext:
        return self.data.context

    @property
    def skips(self) -> Skips:
        return self.context.skips

    def sizes(self) -> dict[str, int]:
        sides: dict[str, Samples[Any]] = {"train": self.splits.train, "val": self.splits.val}
        sides |= {"unlabelled": self.splits.unlabelled} if self.splits.unlabelled else {}
        return {side: len(samples.without_skipped(self.skips)) for side, samples in sides.items()}


def with_folder(job: AnyJob, data: Path, recipe: B) -> B:
    # Path.resolve raises on a link to itself, and safetensors cannot open a path that is not UTF-8.
    stems = (Path(os.path.realpath(source)).stem for source in (data, *recipe.more_data))
    name = re.sub(r"[\ud800-\udfff]", "_", "+".join(stems))[:MOST_LETTERS_IN_A_NAME]
    # `label` has named its folder after the job already.
    is_from_label = name.startswith(f"{job.name}-") and os.path.exists(data / LABEL_JOURNAL)  # noqa: PTH110
    return recipe.resolve(out=Path("runs", name if is_from_label else f"{job.name}-{name}"))


def prepare(
    job: AnyJob,
    data: Path,
    asked: BaseRecipe,
    device: torch.device,
    probes_type: Callable[[AnyJob, Splits[Any], DataContext], RunProbes],
    stored: Identity | None = None,
    overrides: Overrides = NO_OVERRIDES,
) -> Prepared:
    """Read and divide the dataset, and decide the run."""
    teacher = Teacher.of(job, asked)
    recipe = stored.continued(job.name, asked) if stored else asked
    if not stored and recipe.backbone not in (None, *job.own_backbones):
        catalog.require(recipe.backbone)  # A misspelt name should not wait for the dataset to be read.
    if stored and teacher:
        stored.require_teacher(teacher.digest, recipe.out)
    context = datasets.context_for(recipe, device)
    if stored and stored.ungrouped:
        context = read_as_before(context)
    rule = stored.hold_out(recipe.out) if stored else HoldOut(weights.training_files(recipe))
    read, draft = RunData.read(job, data, recipe, context), Draft(recipe)
    splits, recipe = division.divide(read, rule)
    draft.adopt("that follows the dataset's splits", recipe)
    splits = division.with_unlabelled(read, job.divide(splits, recipe, context))
    if context.continues_old_run:  # Without a range of values, its pictures are scaled by their depth.
        splits = replace(splits, train=splits.train.with_facts(low=0, high=0))
    fingerprint = identity.dataset_fingerprint(splits)
    if len(set(distributed.all_gather(fingerprint))) > 1:
        raise UserError(f"The machines have different files at {data}. Give each the same dataset.")
    if stored and stored.dataset != fingerprint:
        raise identity.changed_dataset(recipe.out, splits)

    probes = probes_type(job, splits, context)
    with once_each(set()):  # A probe may plan the run too, and a job says what it finds each time.
        decide(job, draft, splits, device, probes, overrides)
    spec = probes.plan.spec
    if teacher:
        teacher.require_classes(spec.classes)
    _choose_metric(draft, job.metrics(spec))
    plan = replace(probes.plan, recipe=draft.recipe)
    exam = test = None
    if splits.val and recipe.eval_every != 0:
        exam = _exam(read, plan, splits.val, splits.train)
        exam.scoring.chooses_thresholds = True
        test = _exam(read, plan, splits.tested, splits.train) if splits.tested else None
    release_freed_memory()
    return Prepared(splits, fingerprint, draft, plan, probes.network, probes.has_new_head, exam, test, read, teacher)


def _exam(data: RunData, plan: AnyPlan, samples: Samples[Any], train: Samples[Any]) -> Exam:
    options = data.job.options.eval.parse({name: getattr(plan.recipe, name) for name in DataOperation.model_fields})
    options = options.resolve(eval_batch_size=eval_batch_size(plan.spec.preprocessing.size, data.context.device))
    return Exam(data.job, plan.spec, samples, data.relations.related(samples, train), options, data.context)


def _choose_metric(draft: Draft[Any], metrics: dict[str, bool]) -> None:
    draft.choose("that is the job's main metric", best_by=next(iter(metrics)))
    if (best_by := draft.recipe.best_by) not in metrics:
        raise UserError(f"--best-by {best_by} is not one of {', '.join(metrics)}.{did_you_mean(best_by, metrics)}")

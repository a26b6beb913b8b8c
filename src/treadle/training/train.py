"""Training a job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import nn

from treadle.config.recipe import BaseRecipe, Recipe
from treadle.data.sources.cache import Cache
from treadle.data.sources.store import FileChangedError
from treadle.engine import distributed
from treadle.engine.devices import TRAINING_REMEDY, as_user_errors, kernels
from treadle.engine.launch import Machines, run_distributed
from treadle.engine.loop import Loop
from treadle.engine.parts import EMA, DirectFit, Extension, Update, every
from treadle.extensions.history import History
from treadle.extensions.progress import Progress
from treadle.extensions.trackers import LogToTracker
from treadle.extensions.validation import KeepBest, StopEarly, Validate
from treadle.jobkit.job import AnyJob, FitPlan, Job
from treadle.messages import count, log
from treadle.report.verdict import Verdict
from treadle.run_folder import BEST, read_metrics
from treadle.sharing import shareable
from treadle.training import conclusion, folder, saving
from treadle.training.conclusion import Conclude
from treadle.training.overrides import NO_OVERRIDES, Overrides
from treadle.training.preparation import with_folder
from treadle.training.setup import Setup, set_up


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, the steps that it took, and its best model's validation metrics.

    `test` has the main metric on the test split, where the run scored one.
    """

    folder: Path
    steps: int
    metrics: dict[str, float]
    test: dict[str, float] = field(default_factory=dict)

    @property
    def model(self) -> Path:
        return self.folder / BEST

    def __fspath__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True)
class Learning:
    """What a run's loop does, by steps or in one fit. `model` is what is scored and saved."""

    model: nn.Module
    updates: list[Update]
    extensions: list[Extension] = field(default_factory=list)
    steps: int = 1
    epoch_steps: int = 1
    patience: int = 0


def train(
    job: AnyJob,
    data: Path,
    recipe: BaseRecipe,
    extensions: Sequence[Extension] = (),
    machines: Machines | None = None,
    overrides: Overrides = NO_OVERRIDES,
    publish: saving.Publish | None = None,
) -> Run:
    recipe, shared = with_folder(job, data, recipe), not (machines and machines.separate_disks)
    work = partial(_train, job, data, recipe, extensions, overrides, publish, shared)
    try:
        return run_distributed(work, recipe.device, recipe.processes, machines)
    except FileChangedError as error:
        cache = Cache(recipe.cache_dir, recipe.cache_limit).folder
        alone = not (machines and machines.count > 1) and distributed.world_size() == 1
        if not (alone and any(path.is_relative_to(cache) and not path.exists() for path in error.paths)):
            raise
    log.warning(f"Files that the run needs have gone from {cache}. It makes them again, and goes on.")
    return train(job, data, recipe.replace(overwrite=False), extensions, machines, overrides, publish)


def _train(
    job: AnyJob,
    data: Path,
    asked: BaseRecipe,
    extra: Sequence[Extension],
    overrides: Overrides,
    publish: saving.Publish | None,
    shared: bool,
    device: torch.device,
) -> Run:
    with as_user_errors(TRAINING_REMEDY), kernels(asked.deterministic), folder.claimed(asked.out, shared):
        setup = set_up(job, data, asked, overrides, device)
        recipe = setup.recipe
        learning = _plan_learning(setup)
        extensions, best = _extensions(setup, learning, publish)
        loop = Loop(
            learning.updates,
            steps=learning.steps,
            epoch_steps=learning.epoch_steps,
            extensions=[*learning.extensions, *extensions, *_make_trackers(setup), saving.AwaitFiles(extra), *extra],
            out=recipe.out,
            save_every=recipe.save_every,
            save_seconds=recipe.save_seconds,
            log_every=recipe.log_every,
        )
        log.info(_describe_start(setup))
        loop.run()
        metrics = distributed.run_on_main(lambda: read_metrics(recipe.out))
        verdict = distributed.run_on_main(lambda: Verdict.read(recipe.out, metrics))
        run = Run(recipe.out, loop.step, metrics, verdict.test)
    if distributed.is_main():
        skipped_steps = max(update.skipped_steps for update in learning.updates)
        best_epoch = math.ceil(best.step / learning.epoch_steps) if best else 0
        log.info(conclusion.summarise(setup, data, metrics, verdict, run.steps, best_epoch, skipped_steps))
    return run


def _plan_learning(setup: Setup) -> Learning:
    job, recipe, plan, network = setup.job, setup.recipe, setup.plan, setup.network
    if isinstance(plan, FitPlan):
        return Learning(network, [DirectFit(network, plan.fit, plan.samples, recipe.seed)])
    assert isinstance(job, Job)
    assert isinstance(recipe, Recipe)
    updates, extensions = job.parts(recipe, plan, network, setup.device)
    model: nn.Module = network
    if recipe.ema:
        average = EMA(network, recipe.ema)
        model, updates = average.model, [*updates, average]
    return Learning(model, updates, extensions, recipe.length, recipe.epoch_steps, recipe.patience)


def _extensions(
    setup: Setup, learning: Learning, publish: saving.Publish | None
) -> tuple[list[Extension], KeepBest | None]:
    recipe, run, model = setup.recipe, setup.recipe.out, learning.model
    validate, best, judging = None, None, list[Extension]()
    if exam := setup.exam:
        validate, metrics = Validate(model, exam.scoring), setup.job.metrics(setup.plan.spec)
        best = KeepBest(model, recipe.best_by, metrics[recipe.best_by])
        judging = [validate, best, saving.SaveFigures(run, exam.scoring, validate, best)]
        judging += [Conclude(setup, model, exam, validate, best)]
        judging += [StopEarly(best, learning.patience)] if learning.patience else []
    elif learning.patience:
        log.warning("--patience has no effect, because this run does not evaluate.")
    models = saving.SaveModels(run, model, setup.metadata, validate, best, publish)
    reporting = [models, History(), Progress(), saving.SaveReport(run)]
    return [*(extension.when(every(epochs=recipe.eval_every)) for extension in judging), *reporting], best


def _make_trackers(setup: Setup) -> list[Extension]:
    recipe = setup.recipe
    if not recipe.tracker or not distributed.is_main():
        return []
    sizes = {f"{side}_samples": size for side, size in setup.identity.sizes.items()}
    settings = {"task": setup.job.name, **shareable(setup.metadata.recipe), **sizes}
    return [LogToTracker(recipe.tracker, recipe.out, setup.identity.id, settings, partial(read_metrics, recipe.out))]


def _describe_start(setup: Setup) -> str:
    recipe = setup.recipe
    processes = f" with {distributed.world_size()} processes" if distributed.world_size() > 1 else ""
    how = (
        f"batch {recipe.batch_size}, {count(recipe.length, 'step')}"
        if isinstance(recipe, Recipe)
        else "fitted directly"
    )
    return (
        f"{setup.job.name}: {recipe.backbone} at {recipe.size[0]}x{recipe.size[1]}, "
        f"{how}, {recipe.precision} on {setup.device}{processes}."
    )

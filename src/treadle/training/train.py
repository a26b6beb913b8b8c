"""Training a job."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import nn

from treadle.config.recipe import Recipe
from treadle.data.sources.cache import Cache
from treadle.data.sources.changes import FileChangedError
from treadle.engine import distributed
from treadle.engine.devices import kernels
from treadle.engine.ema import EMA
from treadle.engine.failures import TRAINING_REMEDY, as_user_errors
from treadle.engine.launch import Machines, run_distributed
from treadle.engine.loop import Loop
from treadle.engine.parts import Extension, every
from treadle.extensions.history import History
from treadle.extensions.progress import Progress
from treadle.extensions.trackers import LogToTracker
from treadle.extensions.validation import KeepBest, StopEarly, Validate
from treadle.jobkit.job import AnyJob
from treadle.messages import count, log
from treadle.report.verdict import Verdict
from treadle.run_folder import BEST, read_metrics
from treadle.sharing import shareable
from treadle.training import folder, saving, summary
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


def train(
    job: AnyJob,
    data: Path,
    recipe: Recipe,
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
    asked: Recipe,
    extra: Sequence[Extension],
    overrides: Overrides,
    publish: saving.Publish | None,
    shared: bool,
    device: torch.device,
) -> Run:
    with as_user_errors(TRAINING_REMEDY), kernels(asked.deterministic), folder.claimed(asked.out, shared):
        setup = set_up(job, data, asked, overrides, device)
        recipe = setup.recipe
        updates, own_extensions = job.parts(recipe, setup.plan, setup.network, device)
        ema = [EMA(setup.network, recipe.ema)] if recipe.ema else []
        extensions, best = _extensions(setup, ema[0].model if ema else setup.network, publish)
        loop = Loop(
            [*updates, *ema],
            steps=recipe.length,
            epoch_steps=recipe.epoch_steps,
            extensions=[*own_extensions, *extensions, *_tracking(setup), saving.AwaitFiles(extra), *extra],
            out=recipe.out,
            save_every=recipe.save_every,
            save_seconds=recipe.save_seconds,
            log_every=recipe.log_every,
        )
        log.info(_opening(setup))
        loop.run()
        metrics = distributed.run_on_main(lambda: read_metrics(recipe.out))
        verdict = distributed.run_on_main(lambda: Verdict.read(recipe.out, metrics))
        run = Run(recipe.out, loop.step, metrics, verdict.test)
    if distributed.is_main():
        skipped_steps = max(update.skipped_steps for update in updates)
        log.info(summary.closing(setup, data, metrics, verdict, run.steps, best.step if best else 0, skipped_steps))
    return run


def _extensions(
    setup: Setup, model: nn.Module, publish: saving.Publish | None
) -> tuple[list[Extension], KeepBest | None]:
    recipe, run, validate, best, judging = setup.recipe, setup.recipe.out, None, None, list[Extension]()
    if exam := setup.exam:
        validate, metrics = Validate(model, exam.scoring), setup.job.metrics(setup.plan.spec)
        best = KeepBest(model, recipe.best_by, metrics[recipe.best_by])
        judging = [validate, best, saving.SaveFigures(run, exam.scoring, validate, best)]
        judging += [Conclude(run, model, exam, validate, best, setup.test)]
        judging += [StopEarly(best, recipe.patience)] if recipe.patience else []
    elif recipe.patience:
        log.warning("--patience has no effect, because this run does not evaluate.")
    models = saving.SaveModels(run, model, setup.metadata, validate, best, publish)
    reporting = [models, History(), Progress(), saving.SaveReport(run)]
    return [*(extension.when(every(epochs=recipe.eval_every)) for extension in judging), *reporting], best


def _tracking(setup: Setup) -> list[Extension]:
    recipe = setup.recipe
    if not recipe.tracker or not distributed.is_main():
        return []
    sizes = {f"{side}_samples": size for side, size in setup.identity.sizes.items()}
    settings = {"task": setup.job.name, **shareable(setup.metadata.recipe), **sizes}
    return [LogToTracker(recipe.tracker, recipe.out, setup.identity.id, settings, partial(read_metrics, recipe.out))]


def _opening(setup: Setup) -> str:
    recipe = setup.recipe
    processes = f" with {distributed.world_size()} processes" if distributed.world_size() > 1 else ""
    return (
        f"{setup.job.name}: {recipe.backbone} at {recipe.size[0]}x{recipe.size[1]}, batch {recipe.batch_size}, "
        f"{count(recipe.length, 'step')}, {recipe.precision} on {setup.device}{processes}."
    )

"""Everything that is read, decided and built before a run's first step."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from treadle.data.samples import Skips
from treadle.data.splits import Splits
from treadle.engine import team
from treadle.engine.checkpoints import Checkpoints
from treadle.engine.evaluation import Evaluation
from treadle.engine.randomness import seeded
from treadle.errors import UserError, did_you_mean
from treadle.nn import backbones
from treadle.nn.network import Network, place
from treadle.tasks import defaults, recipe_file
from treadle.tasks.job import Plan
from treadle.tasks.recipe import DataOperation, Recipe
from treadle.training import datasets, folder, identity, weights
from treadle.training.datasets import AnyJob
from treadle.training.identity import Identity
from treadle.training.model_file import Card


@dataclass(frozen=True)
class Setup:
    """`recipe` is fully resolved. `evaluation` is None where the run does not evaluate."""

    job: AnyJob
    recipe: Recipe
    identity: Identity
    plan: Plan[Any, Any]
    network: Network
    evaluation: Evaluation[Any] | None
    card: Card
    sizes: dict[str, int]
    skips: Skips
    device: torch.device


def set_up(job: AnyJob, data: Path, asked: Recipe, device: torch.device) -> Setup:
    """Prepare a new or resumed run, and describe it in its folder. A refused one changes nothing there."""
    run = asked.out
    stored = team.first_decides(lambda: Identity.read(run))
    recipe = stored.continued(job.name, asked) if stored else _with_backbone(job, asked)
    context = datasets.context_for(recipe, device)
    splits, recipe = datasets.for_training(job, data, recipe, context)
    splits = job.divide(splits, recipe)
    dataset = identity.dataset_fingerprint(splits)
    if len(set(team.gather(dataset))) > 1:
        raise UserError(f"The machines have different files at {data}. Give each the same dataset.")
    if stored:
        stored.require_same_dataset(run, splits)

    plan = job.plan(recipe, splits, context)
    recipe = _with_metric(plan.recipe, job.metrics(plan.spec))
    network = _network(job, plan, resumes=team.first_decides(lambda: bool(Checkpoints(run).newest_first())))
    recipe = defaults.resolve_training(recipe, plan.samples, network, device)
    # Machines may differ in what is fastest on them, and the first one's choice holds for all.
    recipe = recipe.model_copy(update=team.first_decides(lambda: {"precision": recipe.precision}))
    place(network, device)

    evaluation = None
    if splits.val and recipe.eval_every:
        options = job.options.eval.parse({name: getattr(recipe, name) for name in DataOperation.model_fields})
        options = options.resolve(eval_batch_size=defaults.eval_batch_size(recipe.size, device))
        evaluation = job.evaluation(plan.spec, splits.val, options, context)

    defining, spec = identity.defining(recipe), plan.spec.model_dump(mode="json")
    if stored and job.spec_type.model_validate(stored.spec) != plan.spec:
        raise UserError(
            f"The run in {run} has another network than --network now gives. Undo that, or choose another --out."
        )
    automatic = [name for name, value in identity.defining(asked).items() if value is None]
    current = replace(stored, recipe=defining) if stored else Identity(job.name, defining, automatic, dataset, spec)
    held_out = sorted({sample.facts.digest for sample in splits.val}) if splits.held_out else []
    card = Card(job.name, spec, defining, held_out)
    sides = {"train": splits.train, "val": splits.val}
    sizes = {side: sum(s.path not in context.skips.reasons for s in samples) for side, samples in sides.items()}
    setup = Setup(job, recipe, current, plan, network, evaluation, card, sizes, context.skips, device)
    team.first_decides(lambda: _describe(setup, splits))
    return setup


def _with_backbone(job: AnyJob, recipe: Recipe) -> Recipe:
    recipe = recipe.resolve(
        backbone=(recipe.weights and weights.backbone_of(recipe.weights)) or job.default_backbone(recipe)
    )
    backbones.describe(recipe.backbone)  # A misspelt name should not wait for the dataset to be read.
    return recipe


def _with_metric(recipe: Recipe, metrics: dict[str, bool]) -> Recipe:
    recipe = recipe.resolve(best_by=next(iter(metrics)))
    if recipe.best_by not in metrics:
        raise UserError(
            f"--best-by {recipe.best_by} is not one of {', '.join(metrics)}.{did_you_mean(recipe.best_by, metrics)}"
        )
    return recipe


def _network(job: AnyJob, plan: Plan[Any, Any], resumes: bool) -> Network:
    recipe = plan.recipe
    with seeded(recipe.seed):
        network = job.network(plan.spec, pretrained=recipe.pretrained and not recipe.weights and not resumes)
    if recipe.weights and not resumes:
        weights.load_into(network, plan.spec.classes, recipe.weights)
    return network


def _describe(setup: Setup, splits: Splits[Any]) -> None:
    run = setup.recipe.out
    identity.write_manifest(run, splits)
    folder.write_lists(run, splits, setup.skips)
    recipe_file.write(run / folder.RECIPE, setup.job.name, setup.recipe)
    setup.identity.write(run)

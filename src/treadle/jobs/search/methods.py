"""Each method as updates and extensions for the one loop."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from treadle.engine.batch_loader import Draw
from treadle.engine.gradient import GradientUpdate
from treadle.engine.optimizer_step import OptimizerStep
from treadle.engine.randomness import seeded
from treadle.engine.schedules import Schedule
from treadle.jobkit import updates
from treadle.jobkit.job import Parts, Plan, batch_loader, train_step
from treadle.jobs.search.darts import BothStreams, SecondOrder, SecondOrderStep
from treadle.jobs.search.decisions import Decisions, Path, Preferences
from treadle.jobs.search.recipe import SearchRecipe
from treadle.jobs.search.results import Choose
from treadle.jobs.search.sampling import OnSupernet, Sampling
from treadle.jobs.search.strategies import Evolution, NaturalGradient, Pruning, RandomSearch, Strategy
from treadle.jobs.search.supernet import Supernet, SupernetSpec
from treadle.nn.cells.costs import Costs
from treadle.nn.cells.spaces import NORMAL
from treadle.nn.cells.stack import StackShape

ARCH_BETAS = (0.5, 0.999)
# Batches that recalibrate BatchNorm for a candidate, and batches that score it.
BATCHES_PER_CANDIDATE = {"cpu": (1, 2), "mps": (2, 4), "cuda": (4, 16)}


@dataclass(frozen=True, kw_only=True)
class SearchPlan(Plan[SearchRecipe, SupernetSpec]):
    """`draw` gives the data that trains the weights, and `choosing` that which chooses the architecture.

    A search that is not `grouped` began when other samples were held out than are today.
    """

    choosing: Draw
    grouped: bool


def parts(recipe: SearchRecipe, plan: SearchPlan, supernet: Supernet, device: torch.device) -> Parts:
    costs = Costs(
        supernet.decisions.space, StackShape(recipe.cells, recipe.channels), recipe.size, len(plan.spec.classes)
    )
    return (_darts if recipe.method == "darts" else _sampled)(recipe, plan, supernet, costs, device)


def _darts(recipe: SearchRecipe, plan: SearchPlan, supernet: Supernet, costs: Costs, device: torch.device) -> Parts:
    logits = supernet.logits
    assert logits is not None
    execution, loader = updates.execution(recipe), batch_loader(recipe, plan, device)
    weights = updates.optimizer_step(recipe, supernet, supernet.weights())
    adam = torch.optim.Adam([logits], recipe.arch_lr, ARCH_BETAS, weight_decay=recipe.arch_weight_decay, fused=True)
    logit_step = OptimizerStep(adam, Schedule("constant"), scale_loss=recipe.precision == "fp16")
    choosing = train_step(plan, supernet, logit_step, replace(execution, name="choice"))
    architecture = (
        SecondOrder(SecondOrderStep(choosing, weights), replace(loader, draw=BothStreams(plan.draw, plan.choosing)))
        if recipe.second_order
        else GradientUpdate(choosing, replace(loader, draw=plan.choosing))
    )

    def preferences() -> Preferences:
        return supernet.decisions.from_mixtures(logits.detach().cpu().double().softmax(-1).numpy())

    training = GradientUpdate(train_step(plan, supernet, weights, execution), loader)
    return [architecture, training], [Choose(recipe, plan.grouped, supernet, preferences, costs)]


def _sampled(recipe: SearchRecipe, plan: SearchPlan, supernet: Supernet, costs: Costs, device: torch.device) -> Parts:
    def prepared(draw: Draw, step: int) -> tuple[Tensor, Tensor]:
        drawn = draw(step, slice(recipe.batch_size))
        with seeded(step, device):  # For a user's transform.
            batch = plan.prepare({name: tensor.to(device) for name, tensor in drawn.items()})
        return batch["images"], batch["targets"]

    calibrating, scoring = BATCHES_PER_CANDIDATE[device.type]
    scorer = OnSupernet(
        supernet,
        [prepared(plan.draw, step)[0] for step in range(calibrating)],
        [prepared(plan.choosing, step) for step in range(scoring)],
    )
    # The path changes every step, so there is no one graph to capture or compile.
    execution = replace(updates.execution(recipe), capture=False, compile=False)
    step = train_step(plan, supernet, updates.optimizer_step(recipe, supernet, supernet.weights()), execution)
    training = GradientUpdate(step, batch_loader(recipe, plan, device))
    sampling = Sampling(training, supernet, strategy_for(recipe, supernet.decisions, costs), scorer, recipe.seed)
    return [sampling], [Choose(recipe, plan.grouped, supernet, sampling.preferences, costs, scorer.calibrate)]


def strategy_for(recipe: SearchRecipe, decisions: Decisions, costs: Costs) -> Strategy:
    def excess(path: Path) -> float:
        cells = decisions.cells(path)
        limited = zip(costs(cells), (recipe.max_params, recipe.max_flops), strict=True)
        over = sum(max(0, cost / limit - 1) for cost, limit in limited if limit)
        return over + (0 if recipe.max_skips is None else max(0, cells[NORMAL].skips() - recipe.max_skips))

    match recipe.method:
        case "sng":
            return NaturalGradient(decisions.sizes, recipe.candidates)
        case "ddpnas":
            return Pruning(decisions.sizes, recipe.candidates)
        case method:
            return (Evolution if method == "spos" else RandomSearch)(decisions.sizes, recipe.candidates, excess)

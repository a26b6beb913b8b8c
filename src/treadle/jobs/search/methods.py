"""Each method as updates and extensions for the one loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from treadle.engine.batch_loader import Batch, Draw
from treadle.engine.gradient import GradientUpdate
from treadle.engine.optimizers import OptimizerStep, Schedule
from treadle.engine.randomness import seeded
from treadle.engine.train_step import TrainStep
from treadle.jobkit import job
from treadle.jobkit.job import Parts, Plan, batch_loader, train_step
from treadle.jobs.search.recipe import SearchRecipe
from treadle.jobs.search.results import Choose
from treadle.jobs.search.sampling import OnSupernet, Sampling
from treadle.jobs.search.strategies import Evolution, NaturalGradient, Pruning, RandomSearch, Strategy
from treadle.jobs.search.supernet import Decisions, Path, Preferences, Supernet, SupernetSpec
from treadle.nn.cells.architecture import Costs
from treadle.nn.cells.spaces import NORMAL
from treadle.nn.cells.stack import StackShape

RADIUS = 0.01

ARCH_BETAS = (0.5, 0.999)
# Batches that recalibrate BatchNorm for a candidate, and batches that score it.
BATCHES_PER_CANDIDATE = {"cpu": (1, 2), "mps": (2, 4), "cuda": (4, 16)}


@dataclass(frozen=True)
class BothStreams:
    """A step's batches for the weights and for the architecture, as one."""

    weights: Draw
    choice: Draw

    def __call__(self, step: int, part: slice) -> Batch:
        return {
            f"{stream}/{k}": v for stream in ("weights", "choice") for k, v in getattr(self, stream)(step, part).items()
        }


class SecondOrder(GradientUpdate):
    """The update that runs a `SecondOrderStep`."""

    state_key = "SecondOrder"


class SecondOrderStep(TrainStep):
    """Descends on the choosing data's loss at the weights that one more step of `inner` would give.

    With w' = w - rate * (that step), the gradient is that at w', less rate times a Hessian-vector product, which a
    central difference of the training loss estimates.
    """

    def __init__(self, first_order: TrainStep, inner: OptimizerStep, radius: float = RADIUS) -> None:
        super().__init__(
            first_order.model,
            first_order.objective,
            first_order.optimizer_step,
            first_order.execution,
            first_order.prepare,
        )
        self._inner, self._radius = inner, radius

    def schedule(self, step: int, length: int) -> None:
        self._inner.set_rate(step, length)
        super().schedule(step, length)

    def differentiate(self, batch: Batch, parameters: list[Tensor]) -> dict[str, Tensor]:
        training, choosing = (
            {name.removeprefix(prefix): tensor for name, tensor in batch.items() if name.startswith(prefix)}
            for prefix in ("weights/", "choice/")
        )
        weights, differentiate = self._inner.parameters, super().differentiate
        values = [weight.detach() for weight in weights]
        before, buffers = torch._foreach_mul(values, 1), self.buffers.snapshot()
        rate = self._inner.optimizer.param_groups[0]["lr"]  # On a GPU it is a tensor, which a captured step follows.
        with _without_tf32():
            differentiate(training, weights)
            _virtual_step(self._inner.optimizer, dict(zip(weights, _taken(weights), strict=True)))
            metrics = differentiate(choosing, weights + parameters)
            direction, gradients = _taken(weights), _taken(parameters)
            step = self._radius / torch.nn.utils.get_total_norm(direction)
            for sign in (1, -1):
                torch._foreach_copy_(values, before)
                torch._foreach_add_(values, torch._foreach_mul(direction, sign * step))
                differentiate(training, parameters)
                for total, side in zip(gradients, _taken(parameters), strict=True):
                    total -= sign * rate * side / (2 * step)
        # By copy, because adding the steps back would leave rounding errors in the weights.
        torch._foreach_copy_(values, before)
        self.buffers.restore(buffers)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        return metrics


def _virtual_step(sgd: torch.optim.Optimizer, gradients: dict[Tensor, Tensor]) -> None:
    """Move the parameters as `sgd` would on these gradients, and leave its state alone."""
    for group in sgd.param_groups:
        values = [parameter.detach() for parameter in group["params"]]
        steps = torch._foreach_add([gradients[p] for p in group["params"]], values, alpha=group["weight_decay"])
        if group["momentum"]:
            velocities = [sgd.state[parameter]["momentum_buffer"] for parameter in group["params"]]
            torch._foreach_add_(steps, velocities, alpha=group["momentum"])
        torch._foreach_mul_(steps, group["lr"])
        torch._foreach_sub_(values, steps)


def _taken(parameters: list[Tensor]) -> list[Tensor]:
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    for parameter in parameters:
        parameter.grad = None
    return gradients


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Turn TF32 off for a while. Its ten bits of mantissa would drown the finite difference."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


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
    execution, loader = job.execution(recipe), batch_loader(recipe, plan, device)
    weights = job.optimizer_step(recipe, supernet, supernet.weights())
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
    execution = replace(job.execution(recipe), capture=False, compile=False)
    step = train_step(plan, supernet, job.optimizer_step(recipe, supernet, supernet.weights()), execution)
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

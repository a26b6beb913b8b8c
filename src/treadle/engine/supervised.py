"""Training a user's own module, dataset and loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from treadle.engine.batch_loader import Batch, BatchLoader
from treadle.engine.devices import Precision, choose_device, fastest_precision
from treadle.engine.gradient import GradientUpdate
from treadle.engine.launch import join
from treadle.engine.objective import Criterion, Forward, Objective
from treadle.engine.optimizers import OptimizerStep, Schedule, fused_optimizer, parameter_groups
from treadle.engine.randomness import CPU, RandomSampler, generator, preserved_generators, seed_generators
from treadle.engine.train_step import Execution, TrainStep
from treadle.errors import UserError


class Supervised(GradientUpdate):
    """An update that fits `model` to a dataset of `(input, target)` pairs.

    `loss(model(inputs), targets)` returns the mean over a batch. The dataset may draw from the global
    generators of torch, NumPy and Python: they are seeded for each sample, so a resumed run sees the same data.

    `optimizer` makes one from the parameters; the default is AdamW at `lr`. Its rate follows `schedule`, by default
    a cosine. `capture` replays the step as a CUDA graph, which needs a model without data-dependent control flow.
    """

    state_key = "Supervised"

    def __init__(
        self,
        model: nn.Module,
        dataset: Any,
        loss: Criterion,
        *,
        batch_size: int = 64,
        lr: float = 1e-3,
        optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer] | None = None,
        schedule: Schedule | None = None,
        clip: float = 0,
        accumulate: int = 1,
        seed: int = 0,
        precision: Precision | None = None,
        device: str = "auto",
        workers: int = 0,
        capture: bool = False,
    ) -> None:
        place = choose_device(device)
        join(place)
        model.to(place)
        precision = precision or fastest_precision(place)
        schedule = schedule or Schedule()
        stepper = (
            optimizer(list(model.parameters()))
            if optimizer
            else fused_optimizer("adamw", parameter_groups(model.parameters(), lr, weight_decay=0.01))
        )
        draw = _Pairs(dataset, RandomSampler(len(dataset), batch_size, seed), seed)
        optimizer_step = OptimizerStep(stepper, schedule, clip, scale_loss=precision == "fp16")
        step = TrainStep(
            model, _MeanLoss(loss), optimizer_step, Execution(seed, precision, accumulate, capture=capture)
        )
        super().__init__(step, BatchLoader(draw, batch_size, place, workers))
        self.epoch_steps = math.ceil(len(dataset) / batch_size)
        self._settings = {
            "the dataset's length": len(dataset),
            "the number of weights": sum(parameter.numel() for parameter in model.parameters()),
            "batch_size": batch_size,
            "lr": float(stepper.param_groups[0]["lr"]),
            "optimizer": type(stepper).__name__,
            "schedule": schedule.kind,
            "clip": clip,
            "accumulate": accumulate,
            "seed": seed,
        }

    def differentiate(self, batch: Batch, parameters: list[Tensor]) -> dict[str, Tensor]:
        """Give `parameters` the gradients of the batch's loss, and return its metrics."""
        return self.train_step.differentiate(batch, parameters)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "settings": self._settings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, before in state["settings"].items():
            if (now := self._settings[name]) != before:
                raise UserError(f"Cannot resume: {name} was {before} and is now {now}. Undo that, or use another out.")
        super().load_state_dict(state)


@dataclass(frozen=True)
class _Pairs:
    dataset: Any
    order: RandomSampler
    seed: int

    def __call__(self, step: int, part: slice) -> Batch:
        indices = self.order(step)
        seeds = generator(self.seed, "samples", step).integers(2**32, size=len(indices))
        with preserved_generators(CPU):
            inputs, targets = default_collate(list(map(self._load, indices[part].tolist(), seeds[part].tolist())))
        return {"inputs": inputs, "targets": targets}

    def _load(self, index: int, seed: int) -> Any:
        seed_generators(CPU, seed)
        return self.dataset[index]


@dataclass(frozen=True)
class _MeanLoss(Objective):
    loss: Criterion

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        mean = self.loss(model(batch["inputs"]), batch["targets"])
        return {"loss": mean * len(batch["inputs"]) / counts["samples"]}

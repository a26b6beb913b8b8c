"""The update that most training needs."""

from contextlib import ExitStack, closing
from typing import Any

from treadle.engine import distributed
from treadle.engine.acceleration import AcceleratedStep
from treadle.engine.batch_loader import BatchLoader
from treadle.engine.parts import Update
from treadle.engine.randomness import device_seeded, preserved_generators, seed_for, seeded
from treadle.engine.train_step import TrainStep
from treadle.errors import UserError

# Above the 16 halvings that fp16's loss scale may need.
MOST_SKIPS_IN_A_ROW = 20


class GradientUpdate(Update):
    """Gives a train step each of a loader's batches, with that step's rate and random seed."""

    state_key = "GradientUpdate"

    def __init__(self, train_step: TrainStep, loader: BatchLoader) -> None:
        self.train_step, self.loader, self.batch_size = train_step, loader, loader.batch_size
        self.model, self.objective, self.execution = train_step.model, train_step.objective, train_step.execution
        if loader.batch_size < distributed.world_size() * self.execution.accumulate:
            raise UserError(
                f"--batch-size {loader.batch_size} cannot be split over --processes {distributed.world_size()} and "
                f"--accumulate {self.execution.accumulate}. Raise it, or lower those."
            )
        self._resources, self._length = ExitStack(), 0
        self._accelerated: AcceleratedStep | None = None

    @property
    def skipped_steps(self) -> int:
        return int(self.train_step.metrics.skipped)

    def start(self, steps: range) -> None:
        self._length = steps.stop
        self.model.train()
        self._accelerated = AcceleratedStep(self.train_step, lambda ahead: self.loader.at(steps.start + ahead))
        self._resources.callback(self._accelerated.close)
        with preserved_generators(self.loader.device):
            self._accelerated.start()
        self._batches = self._resources.enter_context(closing(self.loader.over(steps)))

    def __call__(self, step: int) -> None:
        batch, execution = next(self._batches), self.execution
        if not self.model.training:
            self.model.train()
        self.train_step.schedule(step, self._length)
        seed = seed_for(execution.seed, f"{execution.name}/dropout/{distributed.rank()}", step)
        assert self._accelerated
        # A replay runs no Python, and the host's generators are slow to set aside.
        with (device_seeded if self._accelerated.replays else seeded)(seed, self.loader.device):
            self._accelerated(batch)

    def release_memory(self) -> None:
        if self._accelerated:
            self._accelerated.release_memory()

    def metrics(self) -> dict[str, float]:
        means = self.train_step.metrics.take_means()
        metrics = {f"{self.execution.name}/{name}": mean for name, mean in means.items()}
        self._refuse_divergence()
        skipped = {"skipped_steps": self.skipped_steps} if self.skipped_steps else {}
        return {"lr": self.train_step.optimizer_step.rate, **metrics, **skipped}

    def _refuse_divergence(self) -> None:
        streak, scaled = int(self.train_step.metrics.skipped_in_a_row), self.execution.precision == "fp16"
        if streak >= (MOST_SKIPS_IN_A_ROW if scaled else min(MOST_SKIPS_IN_A_ROW, self._length // 2 + 1)):
            raise UserError(
                f"Training diverged: the loss or its gradient was non-finite {streak} steps in a row. Start again "
                "in a new --out with a lower --lr, a longer --warmup, --clip 1 or --precision fp32."
            )

    def close(self) -> None:
        self._resources.close()
        self._accelerated = None

    def state_dict(self) -> dict[str, Any]:
        return self.train_step.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.train_step.load_state_dict(state)

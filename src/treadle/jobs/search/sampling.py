"""Searching by training one sampled path a step, and scoring others in rounds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.engine import distributed
from treadle.engine.evaluation import eval_mode
from treadle.engine.gradient import GradientUpdate
from treadle.engine.parts import Update
from treadle.engine.randomness import generator
from treadle.errors import UserError
from treadle.jobs.search.strategies import Strategy
from treadle.jobs.search.supernet import Path, Preferences, Supernet

# Scores say little until the supernet has trained for this share of the run.
SHARE_BEFORE_ROUNDS = 0.4

Scorer = Callable[[Path], float]


class OnSupernet:
    """Scores a path by its negative loss on `choosing`, with BatchNorm recalibrated on `calibration`.

    Every path sees the same batches, so differences between scores are not noise from the data.
    """

    def __init__(
        self, supernet: Supernet, calibration: Sequence[Tensor], choosing: Sequence[tuple[Tensor, Tensor]]
    ) -> None:
        self._supernet, self._calibration, self._choosing = supernet, calibration, choosing

    def calibrate(self, path: Path) -> None:
        self._supernet.path = self._supernet.decisions.cells(path)
        self._supernet.recalibrate(self._calibration)

    def __call__(self, path: Path) -> float:
        self.calibrate(path)
        with eval_mode(self._supernet):
            losses = [F.cross_entropy(self._supernet(images), targets) for images, targets in self._choosing]
        return -float(torch.stack(losses).mean().nan_to_num(nan=1e9, posinf=1e9))


class Sampling(Update):
    """Runs `training` on the strategy's path for each step, and the strategy's rounds when they are due.

    The rounds of a strategy that is not interleaved are the run's last steps, in which the weights rest. So every
    phase is checkpointed like any other step.
    """

    state_key = "Sampling"

    def __init__(
        self, training: GradientUpdate, supernet: Supernet, strategy: Strategy, score: Scorer, seed: int
    ) -> None:
        self._training, self._supernet = training, supernet
        self._strategy, self._score, self._seed = strategy, score, seed
        self.batch_size = training.batch_size
        self._rounds_done = self._length = 0
        self._resting = False
        self._scores: list[float] = []

    @property
    def skipped_steps(self) -> int:
        return self._training.skipped_steps

    def preferences(self) -> Preferences:
        return self._strategy.preferences()

    def start(self, steps: range) -> None:
        rounds, interleaved = self._strategy.rounds, self._strategy.interleaved
        self._training_steps = steps.stop if interleaved else steps.stop - rounds
        if self._training_steps < 1:
            raise UserError(f"This --method needs more than {rounds} steps. Raise --epochs or --steps.")
        first = SHARE_BEFORE_ROUNDS * (steps.stop - 1) if interleaved else self._training_steps
        self._due = np.linspace(first, steps.stop - 1, rounds).round().astype(int).tolist()
        if steps.stop != self._length:  # An extended run chooses afresh, on the better trained supernet.
            self._strategy.reset()
            self._rounds_done, self._length = 0, steps.stop
        if steps.start < self._training_steps:
            self._training.start(range(steps.start, self._training_steps))

    def __call__(self, step: int) -> None:
        self._resting = step >= self._training_steps
        if not self._resting:
            path = self._strategy.training_path(generator(self._seed, "path", step))
            self._supernet.path = self._supernet.decisions.cells(path)
            self._training(step)
        while self._rounds_done < len(self._due) and self._due[self._rounds_done] <= step:
            paths = self._strategy.propose(generator(self._seed, "round", self._rounds_done))
            local_scores = [self._score(path) for path in paths[distributed.shard(len(paths))]]
            scores = [score for part in distributed.all_gather(local_scores) for score in part]
            self._strategy.observe(paths, scores)
            self._scores += scores
            self._rounds_done += 1

    def metrics(self) -> dict[str, float]:
        scores, self._scores = self._scores, []
        metrics = self._training.metrics() | ({"lr": 0.0} if self._resting else {})
        return metrics | ({"choice/loss": -max(scores)} if scores else {})

    def close(self) -> None:
        self._training.close()

    def state_dict(self) -> dict[str, Any]:
        progress = {"rounds_done": self._rounds_done, "length": self._length, "scores": self._scores}
        return {"training": self._training.state_dict(), "strategy": self._strategy.state, **progress}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._training.load_state_dict(state["training"])
        self._strategy.state = state["strategy"]
        self._rounds_done, self._length, self._scores = state["rounds_done"], state["length"], state["scores"]

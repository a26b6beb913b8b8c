"""`--minutes`: finding the number of steps that fits a time budget."""

import math
import time
from typing import Any

import torch

from treadle.config.draft import Draft
from treadle.config.recipe import Recipe
from treadle.engine import distributed
from treadle.engine.evaluation import Evaluation, eval_mode
from treadle.errors import UserError
from treadle.jobkit.job import Plan, StepJob
from treadle.messages import count, log
from treadle.nn.network import Network
from treadle.training import trial
from treadle.training.decide.optimiser import choose_schedule

# The first steps choose kernels and allocate memory, and the very first of all may capture a graph.
UNTIMED_STEPS, FEWEST_TIMED_STEPS = 2, 3
SHARE_TO_MEASURE, MOST_SECONDS_TO_MEASURE = 0.04, 20
SECONDS_TO_START_AND_FINISH = 6
MOST_SHARE_FOR_EVALUATION = 0.15


def choose_length(
    job: StepJob,
    draft: Draft[Any],
    plan: Plan[Any, Any],
    network: Network,
    evaluation: Evaluation[Any] | None,
    device: torch.device,
    deadline: float,
) -> None:
    """Put `steps` in the place of `minutes`, with what follows. The timed steps train a copy, and leave no trace."""
    asked, endless = draft.recipe, trial.endless(draft.recipe)
    measuring = min(MOST_SECONDS_TO_MEASURE, SHARE_TO_MEASURE * (deadline - time.monotonic()))
    step = _seconds_per_step(job, endless, plan, network, device, measuring)
    scoring = _seconds_per_evaluation(network, evaluation) if evaluation else 0

    def length() -> dict[str, int]:
        left = deadline - time.monotonic() - SECONDS_TO_START_AND_FINISH
        epoch = step * endless.epoch_steps
        affordable = max(1, math.ceil(scoring / (MOST_SHARE_FOR_EVALUATION * epoch)))
        every = (1 if asked.patience else affordable) if asked.eval_every is None else asked.eval_every
        # The last step is followed by an evaluation too, which is half of one more on average.
        steps = int((left - scoring / 2) / (step + scoring / (max(1, every) * endless.epoch_steps)))
        if steps < 1:
            raise UserError(f"--minutes {asked.minutes:g} leaves no time for a step after reading the data. Raise it.")
        return {"steps": steps, "eval_every": every}

    chosen = distributed.run_on_main(length)
    log.info(f"A step takes {step:.3g} s, so --minutes {asked.minutes:g} allows {count(chosen['steps'], 'step')}.")
    draft.amend("so much fits in --minutes", minutes=None, **chosen)
    choose_schedule(draft, sum(parameter.numel() for parameter in network.parameters()), device)


def _seconds_per_step(
    job: StepJob, recipe: Recipe, plan: Plan[Any, Any], network: Network, device: torch.device, seconds: float
) -> float:
    with trial.stepping(job, recipe, plan, network, device) as take:

        def timed(steps: range) -> float:
            began = time.perf_counter()
            take(steps)
            return (time.perf_counter() - began) / len(steps)

        timed(range(UNTIMED_STEPS))
        guess = timed(range(UNTIMED_STEPS, UNTIMED_STEPS + 1))
        steps = distributed.run_on_main(lambda: max(FEWEST_TIMED_STEPS, round(seconds / guess)))
        return timed(range(UNTIMED_STEPS + 1, UNTIMED_STEPS + 1 + steps))


def _seconds_per_evaluation(network: Network, evaluation: Evaluation[Any]) -> float:
    unit = evaluation.units // 2  # Units may be in order of size.
    with eval_mode(network):
        evaluation.score(network, unit)  # The first time chooses kernels and reads from a cold disk.
        began = time.perf_counter()
        evaluation.score(network, unit)
    return (time.perf_counter() - began) * math.ceil(evaluation.units / distributed.world_size())

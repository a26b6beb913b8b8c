"""Replaying a whole step as one CUDA graph, and checking that it does what an eager step does."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.engine.checkpoints import snapshot
from treadle.engine.devices import is_out_of_memory
from treadle.engine.randomness import seeded
from treadle.engine.train_step import TrainStep
from treadle.errors import first_line

Step = Callable[[Batch], None]

# How far two runs of one step may differ, as a share of what the step changed. Kernels that add in any order
# disturb gradients a little, and Adam's first steps follow the sign of even the faintest.
TOLERANCES = {"metrics": 1e-3, "weights": 0.3}
USUAL_TOLERANCE = 0.05

StepTensors = dict[str, list[Tensor]]


class CaptureError(Exception):
    """The step cannot be replayed. The message says why."""


def capture(step: Step, example: Batch, stream: torch.cuda.Stream) -> Step:
    """Capture a function with the effect of `step`, which must already have run on `stream`."""
    inputs = {name: tensor.clone() for name, tensor in example.items()}
    graph = torch.cuda.CUDAGraph()
    generator = torch.cuda.default_generators[stream.device.index]
    generator_state = generator.clone_state()
    try:
        # The outer context restores the current stream, which a failed capture does not.
        with (
            torch.cuda.stream(stream),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            step(inputs)
    except RuntimeError as error:
        generator.graphsafe_set_state(generator_state)  # It would stay in capture mode.
        # Ending a capture that has failed raises again, and only the first error names the cause.
        cause = error.__context__ if isinstance(error.__context__, RuntimeError) else error
        raise CaptureError("too little memory" if is_out_of_memory(cause) else first_line(cause)) from None

    def replay(batch: Batch) -> None:
        for name, tensor in inputs.items():
            tensor.copy_(batch[name])
        graph.replay()

    return replay


class ReplayCheck:
    """Takes an eager step at once, to compare a replay with later. Both are undone, and what is kept is on the host.

    The batch should be another than the graph is captured with, so that whatever the graph froze shows.
    """

    def __init__(self, step: TrainStep, batch: Batch) -> None:
        self._step, self._batch, self._state = step, batch, _state_of(step)
        self._before = snapshot(self._state)
        self._expected = self._outcome(step)

    def mismatch(self, replay: Step) -> str:
        """Say what the replay gets wrong, or nothing."""
        outcome = self._outcome(replay)
        for name, expected in self._expected.items():
            tolerated = TOLERANCES.get(name, USUAL_TOLERANCE) * _distance(expected, self._before[name])
            if not _distance(outcome[name], expected) <= tolerated:
                return f"a replay and an eager step differ in their {name}"
        return ""

    def _outcome(self, run: Step) -> StepTensors:
        try:
            self._step.optimizer_step.loss_scale.fill_(1)  # At fp16's first scale, the step would be skipped.
            with seeded(0, self._step.device):
                run(self._batch)
            return snapshot(self._state)
        finally:
            for name, tensors in self._state.items():
                for tensor, saved in zip(tensors, self._before[name], strict=True):
                    tensor.copy_(saved)


def _state_of(step: TrainStep) -> StepTensors:
    """Return all that a step changes, in groups of like size."""
    optimizer_step, moments = step.optimizer_step, defaultdict(list)
    for moments_of_one in optimizer_step.optimizer.state.values():
        for name, value in moments_of_one.items():
            if isinstance(value, Tensor):
                moments[f"optimiser's {name}"].append(value)
    buffers = step.buffers.tensors()
    return {
        "metrics": step.metrics.sums(),
        "statistics": [buffer for buffer in buffers if buffer.is_floating_point()],
        **moments,
        "weights": [parameter.detach() for parameter in optimizer_step.parameters],
        "counts": [step.metrics.taken, *step.metrics.counters(), *(b for b in buffers if not b.is_floating_point())],
        "loss scale": optimizer_step.scaler_tensors(),
    }


def _distance(first: list[Tensor], second: list[Tensor]) -> float:
    # An infinite buffer, such as an attention mask, is NaN away from itself.
    gaps = (torch.where(a == b, 0, a.double() - b.double()) for a, b in zip(first, second, strict=True))
    return sum(float(gap.square().sum()) for gap in gaps) ** 0.5

"""Replaying a whole step as one CUDA graph."""

from collections.abc import Callable

import torch

from treadle.engine.batch_loader import Batch
from treadle.engine.devices import is_out_of_memory
from treadle.errors import first_line

Step = Callable[[Batch], None]


class CaptureError(Exception):
    """The step cannot be replayed. The message says why."""


def capture(step: Step, example: Batch, stream: torch.cuda.Stream) -> Step:
    """A function with the effect of `step`, which must already have run on `stream`."""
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

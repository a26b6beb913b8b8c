"""Replaying a whole step as one CUDA graph."""

from collections.abc import Callable

import torch

from treadle.engine import distributed
from treadle.engine.batch_loader import Batch
from treadle.engine.devices import is_out_of_memory
from treadle.messages import log

Step = Callable[[Batch], None]


def capture(step: Step, example: Batch, stream: torch.cuda.Stream) -> Step:
    """A function with the effect of `step`, which must already have run on `stream`.

    Where any process cannot capture it, all get `step` itself.
    """
    inputs = {name: tensor.clone() for name, tensor in example.items()}
    graph = torch.cuda.CUDAGraph()
    generator = torch.cuda.default_generators[stream.device.index]
    generator_state = generator.clone_state()
    failure = ""
    try:
        # The outer context restores the current stream, which a failed capture does not.
        with (
            torch.cuda.stream(stream),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            step(inputs)
    except RuntimeError as error:
        failure = "too little memory" if is_out_of_memory(error) else str(error).partition("\n")[0]
        generator.graphsafe_set_state(generator_state)  # It would stay in capture mode.
    if failures := [reason for reason in distributed.all_gather(failure) if reason]:
        log.warning(f"The step cannot be captured as a CUDA graph ({failures[0]}), so it runs eagerly.")
        return step

    def replay(batch: Batch) -> None:
        for name, tensor in inputs.items():
            tensor.copy_(batch[name])
        graph.replay()

    return replay

"""The options that say where and how work is done, and leave its result alone."""

from typing import Any, Literal

from pydantic import (
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from treadle.config.dataset import ReadingOptions
from treadle.config.options import AUTO, Auto, Location, Options, option


def overwrite_option(description: str) -> Any:
    """It is never stored, or a run's own recipe would wipe the run."""
    return Field(False, description=description, exclude=True)


class Hardware(Options):
    """What any use of a model may set."""

    title = "Operation"
    device: str = option("auto", "cpu, cuda, cuda:N or mps. Auto takes CUDA, then MPS, then the CPU.")
    workers: Auto[NonNegativeInt] = option(AUTO, "Decoding threads and streaming processes. Auto follows the cores.")
    max_pixels: PositiveInt = option(120_000_000, "Refuse images with more pixels than this.")
    eval_batch_size: Auto[PositiveInt] = option(AUTO, "Samples that are evaluated or predicted at once.")


class DataOperation(Hardware, ReadingOptions):
    """What any pass over a dataset may set."""

    processes: PositiveInt = option(1, "Processes to start on this machine, one per GPU or on CPUs.")
    cache_dir: Location | None = option(None, "Where decoded images are kept; by default the user's cache folder.")
    cache_limit: ByteSize = option(ByteSize(20 * 10**9), "Disk space for them, such as 500MB. Larger data is streamed.")


class GpuSwitches(Options):
    title = "Operation"
    capture: bool = option(True, "Replay each step as one CUDA graph.")
    device_cache: bool = option(True, "Keep decoded images in the GPU's memory, where training leaves room for them.")


class Operation(GpuSwitches, DataOperation):
    """Options that leave the weights alone, and so may change when a run resumes."""

    out: Auto[Location] = option(AUTO, "The run folder. Auto is runs/TASK-DATA.")
    overwrite: bool = overwrite_option("Start afresh, and replace the run or the files that are in the run folder.")
    save_seconds: PositiveFloat = option(120.0, "The longest time between checkpoints.")
    save_every: PositiveInt | None = option(None, "Save a checkpoint at each multiple of this many steps too.")
    log_every: PositiveInt = option(20, "Steps between records of the history. Each epoch's end has one too.")
    eval_every: Auto[NonNegativeInt] = option(
        AUTO, "Epochs between evaluations; 0 for never. Auto is 1, or more where a job's evaluation is slow."
    )
    tracker: Literal["wandb", "mlflow"] | None = option(None, "Send the recipe, curves and metrics there too.")

"""The options that say how data is read and split, and where and how work is done."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from treadle.config.options import AUTO, Auto, BelowOne, Location, Options, option
from treadle.errors import UserError

Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""One dataset, or several to join."""


def split_data(data: Data) -> tuple[Path, dict[str, Any]]:
    """Return the first dataset, and the option that names any others."""
    listed = [data] if isinstance(data, str | os.PathLike) else list(data)
    if not listed:
        raise UserError("The list of datasets is empty. Give at least one.")
    return Path(listed[0]).expanduser(), {"more_data": listed[1:]} if listed[1:] else {}


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("it should name a text encoding, such as utf-8, cp1251 or shift_jis") from None
    return name


class ReadingOptions(Options):
    """They are no part of a run's identity, because what they read is: the dataset's fingerprint."""

    title = "Reading"
    layout: Auto[str] = option(
        AUTO, "Read DATA as this layout, such as coco, table or folders, whatever else it holds. Auto recognises it."
    )
    encoding: Auto[Annotated[str, AfterValidator(_known_encoding)]] = option(
        AUTO, "The encoding of text files that are not Unicode, such as cp1252 or shift_jis. Auto refuses such files."
    )
    unannotated: Auto[Literal["background", "skip"]] = option(
        AUTO, "What a picture without a YOLO or VOC file is. Auto is background, and stops if over a tenth have none."
    )

    def reading_flags(self) -> list[str]:
        """Return what another command needs, to read the data alike."""
        return [f"--{name}={value}" for name in ReadingOptions.model_fields if (value := getattr(self, name))]


class SplitOptions(Options):
    title = "Splits"
    train_split: Auto[str] = option(AUTO, "The split to train on. Auto takes train, or all of an unsplit dataset.")
    val_split: Auto[str] = option(AUTO, "The split to validate on. Auto takes val, valid or validation.")
    val_data: Location | None = option(None, "Validate on this other dataset.")
    val_fraction: Auto[BelowOne] = option(
        AUTO,
        "Validate on this share of the training split. Auto is 0.2, up to 10,000 samples, if no split serves.",
    )
    group_by: str | None = option(
        None, "Keep samples together that share a table's column, their folder, or what a pattern finds in their names."
    )
    exclude: Location | None = option(
        None, "Leave out the files that this lists: one path a line, or a table with a path column, such as audit.csv."
    )
    best_by: Auto[str] = option(AUTO, "The metric that picks the best model. Auto is the job's first.")


def overwrite_option(description: str) -> Any:
    """Define --overwrite. It is never stored, or a run's own recipe would wipe the run."""
    return Field(False, description=description, exclude=True)


class Hardware(Options):
    """What any use of a model may set."""

    title = "Operation"
    device: str = option("auto", "cpu, cuda, cuda:N or mps. Auto takes CUDA, then MPS, then the CPU.")
    workers: Auto[NonNegativeInt] = option(AUTO, "Decoding threads and streaming processes. Auto follows the cores.")
    max_pixels: PositiveInt = option(120_000_000, "Refuse images with more pixels than this.")
    eval_batch_size: Auto[PositiveInt] = option(AUTO, "Samples that are evaluated or predicted at once.")


class Caching(Options):
    title = "Operation"
    cache_dir: Location | None = option(None, "Where decoded images are kept; by default the user's cache folder.")
    cache_limit: ByteSize = option(ByteSize(20 * 10**9), "Disk space for them, such as 500MB. Larger data is streamed.")


class DataSettings(Caching, Hardware, ReadingOptions):
    """What says how a dataset is read."""


class DataOperation(DataSettings):
    """What any pass over a dataset may set."""

    more_data: tuple[Location, ...] = option((), "Further datasets, joined to DATA by the names of their classes.")
    processes: PositiveInt = option(1, "Processes to start on this machine, one per GPU or on CPUs.")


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

"""Errors from deep inside torch that are the user's to fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from treadle.engine.devices import is_out_of_memory
from treadle.errors import UserError

TRAINING_REMEDY = "Lower --batch-size, or keep it and raise --accumulate; a smaller --size helps too."
INFERENCE_REMEDY = "Lower --eval-batch-size."


@contextmanager
def as_user_errors(memory_remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, ValueError) as error:
        if is_out_of_memory(error):
            raise UserError(f"Out of memory. {memory_remedy}") from error
        if "more than 1 value per channel" in str(error):
            raise UserError(
                "BatchNorm needs two samples in each part of a batch. Raise --batch-size, or lower --accumulate "
                "or --processes."
            ) from error
        if "deterministic implementation" in str(error):
            raise UserError(
                f"This network needs a GPU kernel that is not reproducible, {str(error).split()[0]}. Leave out "
                "--deterministic, or choose another --backbone."
            ) from error
        if str(error).startswith("DataLoader worker"):
            raise UserError(
                "A process that loads data was killed, most likely for want of memory. Lower --workers, or in Docker "
                "give more with `docker run --shm-size=8g`. The same command continues from the last checkpoint."
            ) from error
        raise

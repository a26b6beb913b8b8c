"""The objective of a detector from another library, which computes its own loss."""

from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.engine.objective import Forward, Objective


class LibraryLosses(Objective):
    """They are means over whatever each part of a batch holds, and match boxes on the host."""

    capturable = False

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        loss = model(batch["images"], batch["boxes"], batch["labels"])
        return {"loss": loss * len(batch["images"]) / counts["samples"]}

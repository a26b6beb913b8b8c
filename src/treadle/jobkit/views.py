"""The few fixed views of each training sample whose features a frozen backbone computes once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from treadle.data.arrays import Digests
from treadle.data.sources.store import Rows, Store
from treadle.engine.batch_loader import Batch, sliced
from treadle.engine.randomness import generator

MIRRORED_AXES: dict[str, tuple[tuple[int, ...], ...]] = {
    "none": ((),),
    "horizontal": ((), (-1,)),
    "vertical": ((), (-2,)),
    "both": ((), (-1,), (-2,), (-1, -2)),
}


@dataclass(frozen=True)
class Views:
    """Each of a store's `samples` as it is, and mirrored as `flip` allows. `as_inputs` makes a network's of its pixels.

    A sample's views have consecutive numbers. `targets` and `groups` have a row for each sample.
    `key` names a batch's inputs.
    """

    store: Store
    samples: int
    as_inputs: Callable[[Tensor], Tensor]
    flip: str = "none"
    targets: Mapping[str, np.ndarray] = field(default_factory=dict)
    key: str = "images"
    groups: Digests | None = None

    @property
    def per_sample(self) -> int:
        return len(MIRRORED_AXES[self.flip])

    def __len__(self) -> int:
        return self.samples * self.per_sample

    def inputs(self, views: Rows, device: torch.device) -> Tensor:
        rows, mirrors = np.divmod(views, self.per_sample)
        plain = self.as_inputs(self.store.read(rows, device))
        return torch.stack([view.flip(MIRRORED_AXES[self.flip][n]) for view, n in zip(plain, mirrors, strict=True)])

    def on_device(self, batch: Batch) -> Batch:
        """A batch with its inputs. Once it has `features` a network reads nothing else, and they stand in."""
        if "features" in batch:
            return batch | {self.key: batch["features"]}
        return batch | {self.key: self.inputs(batch["views"].cpu().numpy(), batch["views"].device)}


@dataclass(frozen=True)
class ViewBatches:
    """Each step's `views`, one of each of its samples, with their targets."""

    views: Views
    order: Callable[[int], Rows]
    seed: int

    def __call__(self, step: int, part: slice) -> Batch:
        rows, each = self.order(step), self.views.per_sample
        chosen = rows * each + generator(self.seed, "views", step).integers(each, size=len(rows))
        return sliced({"views": chosen, **{name: values[rows] for name, values in self.views.targets.items()}}, part)

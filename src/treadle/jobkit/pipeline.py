"""A batch's way from a store to the network, as augmented pictures or as fixed views for cached features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from treadle.data.arrays import Digests, Rows
from treadle.data.sources.store import Store
from treadle.engine.batch_loader import Batch, Draw, slice_batch
from treadle.engine.randomness import generator
from treadle.errors import UserError

MIRRORED_AXES: dict[str, tuple[tuple[int, ...], ...]] = {
    "none": ((),),
    "horizontal": ((), (-1,)),
    "vertical": ((), (-2,)),
    "both": ((), (-1,), (-2,), (-1, -2)),
}
MOST_REPLACEMENTS = 50

Augment = Callable[[Batch], Batch]
"""From a batch with `pixels` as they are stored to the network's inputs and the targets, on the device."""
Transform = Callable[[Tensor], Tensor]
"""A user's change to RGB pictures of shape (batch, 3, height, width), with values from 0 to 1."""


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
        """Return a batch with its inputs. Once it has `features` a network reads nothing else, and they stand in."""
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
        return slice_batch(
            {"views": chosen, **{name: values[rows] for name, values in self.views.targets.items()}}, part
        )


@dataclass(frozen=True)
class Pipeline:
    """`sample` chooses a step's `rows` of the store and draws their augmentation, which `augment` then applies."""

    store: Store
    sample: Draw
    augment: Augment

    def draw(self, step: int, part: slice) -> Batch:
        """Draw a batch, on the host or in a worker.

        A damaged sample gives way to the one at its place in the next step, so a batch depends on the step alone.
        """
        batch, damaged = self._fetch(step, part)
        for later in range(step + 1, step + MOST_REPLACEMENTS):
            if not damaged.any():
                return batch
            spare, also_damaged = self._fetch(later, part)
            batch = {name: tensor.index_put([damaged], spare[name][damaged]) for name, tensor in batch.items()}
            damaged &= also_damaged
        raise UserError("Too many of the training files are damaged. Replace those that were named.")

    def _fetch(self, step: int, part: slice) -> tuple[Batch, Tensor]:
        """Return a batch, and which of its samples show a damaged file."""
        sampled = dict(self.sample(step, part))
        pixels, damaged = self.store.fetch_with_damage(sampled.pop("rows").numpy())
        return {"pixels": pixels, **sampled}, torch.from_numpy(damaged.any(axis=tuple(range(1, damaged.ndim))))

    def on_device(self, batch: Batch) -> Batch:
        """Finish a batch on the device, inside the step."""
        return self.augment(receive_pixels(self.store, batch))


def receive_pixels(store: Store, batch: Batch) -> Batch:
    return batch | {"pixels": store.receive(batch["pixels"])}


def apply_transform(images: Tensor, transform: Transform) -> Tensor:
    changed = transform(images)
    if not isinstance(changed, Tensor) or changed.shape != images.shape:
        given = f"shape {tuple(changed.shape)}" if isinstance(changed, Tensor) else f"a {type(changed).__name__}"
        raise UserError(f"transform was given shape {tuple(images.shape)} and returned {given}. Keep the shape.")
    return changed

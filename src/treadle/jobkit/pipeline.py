"""A batch's way from a store to the network."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from treadle.data.sources.store import Store
from treadle.engine.batch_loader import Batch, Draw
from treadle.errors import UserError

Augment = Callable[[Batch], Batch]
"""From a batch with `pixels` as they are stored to the network's inputs and the targets, on the device."""
Transform = Callable[[Tensor], Tensor]
"""A user's change to RGB pictures of shape (batch, 3, height, width), with values from 0 to 1."""


@dataclass(frozen=True)
class Pipeline:
    """`sample` chooses a step's `rows` of the store and draws their augmentation, which `augment` then applies."""

    store: Store
    sample: Draw
    augment: Augment

    def draw(self, step: int, part: slice) -> Batch:
        """The half that runs on the host, or in a worker."""
        return fetched(self.store, self.sample(step, part))

    def on_device(self, batch: Batch) -> Batch:
        """The half that runs inside the step."""
        return self.augment(received(self.store, batch))


def fetched(store: Store, sampled: Batch) -> Batch:
    rest = {name: tensor for name, tensor in sampled.items() if name != "rows"}
    return {"pixels": store.fetch(sampled["rows"].numpy()), **rest}


def received(store: Store, batch: Batch) -> Batch:
    return batch | {"pixels": store.receive(batch["pixels"])}


def transformed(images: Tensor, transform: Transform) -> Tensor:
    changed = transform(images)
    if not isinstance(changed, Tensor) or changed.shape != images.shape:
        given = f"shape {tuple(changed.shape)}" if isinstance(changed, Tensor) else f"a {type(changed).__name__}"
        raise UserError(f"transform was given shape {tuple(images.shape)} and returned {given}. Keep the shape.")
    return changed

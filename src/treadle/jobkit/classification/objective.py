"""Augmentation and loss, on the device."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.data.augment import geometry
from treadle.data.augment.colour import GREY, as_floats, recolour
from treadle.data.sources.images import Size
from treadle.data.sources.store import Store
from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32
from treadle.engine.gradient import Forward, Objective


@dataclass(frozen=True)
class CrossEntropy(Objective):
    store: Store
    size: Size
    classes: int
    label_smoothing: float
    aux_weight: float = 0

    def prepare(self, batch: Batch) -> Batch:
        pixels = self.store.receive(batch["pixels"])
        grid = geometry.sampling_grid(batch["maps"].flatten(0, 1), self.size)
        views = recolour(geometry.warp(as_floats(pixels.flatten(0, 1)), grid), batch["colours"].flatten(0, 1))
        images, *partners = views.unflatten(0, pixels.shape[:2]).unbind(1)
        if partners:
            blended = images.lerp(partners[0], batch["blend"].view(-1, 1, 1, 1))
            images = torch.where(geometry.inside(batch["paste"], self.size), partners[0], blended)
        if "cutout" in batch:
            images = images.masked_fill(geometry.inside(batch["cutout"], self.size), GREY)
        one_hot = batch["labels"][:, :, None] == torch.arange(self.classes, device=pixels.device)
        return {"images": images, "targets": (one_hot * batch["shares"][:, :, None]).sum(1)}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs, targets = model(batch["images"]), batch["targets"]
        logits, *auxiliary = map(at_least_fp32, outputs if isinstance(outputs, tuple) else (outputs,))
        entropy = partial(
            F.cross_entropy, target=targets.to(logits), label_smoothing=self.label_smoothing, reduction="sum"
        )
        loss = sum((self.aux_weight * entropy(aside) for aside in auxiliary), entropy(logits))
        hits = targets.gather(1, logits.argmax(1, keepdim=True)).sum()
        return {"loss": loss / counts["samples"], "top1": hits / counts["samples"]}

"""A hand-written loop whose data is in tensors already, and is augmented in batches on the device."""

import shared
import torch
import torch.nn.functional as F
from shared import settings

(images, labels), (val_images, val_labels) = torch.load(settings.tensors, settings.device, weights_only=True)
mean, std = (torch.tensor(values, device=settings.device)[:, None, None] * 255 for values in (shared.MEAN, shared.STD))


def training_batches():
    for rows in torch.randperm(len(images), device=settings.device).split(settings.batch_size)[: settings.epoch_steps]:
        area, stretch, flip, x, y = torch.rand(5, len(rows), device=settings.device)
        side, stretch = (shared.CROP + (1 - shared.CROP) * area).sqrt(), (4 / 3) ** (stretch - 0.5)
        width, height, zero = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1), torch.zeros_like(x)
        maps = [width * (flip - 0.5).sign(), zero, (2 * x - 1) * (1 - width), zero, height, (2 * y - 1) * (1 - height)]
        grid = F.affine_grid(torch.stack(maps, 1).view(-1, 2, 3), [len(rows), *images.shape[1:]], align_corners=False)
        yield F.grid_sample((images[rows] - mean) / std, grid, padding_mode="border", align_corners=False), labels[rows]


def validation_batches():
    for batch, truth in zip(val_images.split(256), val_labels.split(256), strict=True):
        yield (batch - mean) / std, truth


shared.plain_loop(int(labels.max()) + 1, training_batches, validation_batches)

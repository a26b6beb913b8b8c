"""timm's loader, with its prefetcher, under a plain loop."""

import os

import shared
import torch
from shared import settings
from timm.data import create_dataset, create_loader


def loader(split, **options):
    dataset = create_dataset("", f"{settings.data}/{split}")
    workers, device = max(1, min(16, os.cpu_count() - 1)), torch.device(settings.device)
    return create_loader(dataset, settings.size, settings.batch_size, num_workers=workers, device=device, **options)


if __name__ == "__main__":
    train = loader(
        "train", is_training=True, scale=(shared.CROP, 1), color_jitter=0, pin_memory=settings.device == "cuda"
    )
    val = loader("val", crop_pct=shared.CENTRAL_SHARE)
    shared.plain_loop(len(train.dataset.reader.class_to_idx), lambda: train, lambda: val)

"""Brightness, contrast and saturation as one affine map of RGB per sample."""

import numpy as np
import torch
from torch import Tensor

from treadle.data.arrays import GREY, Floats

LUMA = np.array([0.299, 0.587, 0.114])


def random_colours(rng: np.random.Generator, samples: int, strength: float) -> Floats:
    """Draw maps of shape (samples, 3, 4) that scale each of the three by up to `strength` either way."""
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, (3, samples))
    maps = np.empty((3, 4, samples))  # NumPy is slow over a short last axis.
    maps[:, :3] = brightness * contrast * (saturation * np.eye(3)[..., None] + (1 - saturation) * LUMA[:, None])
    maps[:, 3] = brightness * (1 - contrast) * GREY  # Contrast turns about mid grey.
    return maps.transpose(2, 0, 1).copy()


def recolour(images: Tensor, maps: Tensor) -> Tensor:
    """Apply the maps to images of shape (batch, 3, height, width) with values from 0 to 1."""
    return torch.baddbmm(maps[:, :, 3:], maps[:, :, :3], images.flatten(2)).clamp_(0, 1).view(images.shape)


def as_floats(pixels: Tensor) -> Tensor:
    """Convert bytes of shape (..., height, width, channels) to what networks take: channels first, from 0 to 1."""
    return pixels.movedim(-1, -3) / 255

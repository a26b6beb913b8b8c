"""Class probabilities at an image's own size, in memory that does not grow with the image."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from treadle.data.augment import geometry
from treadle.data.augment.colour import GREY, as_floats
from treadle.data.sources.images import Size
from treadle.data.sources.store import Pixels
from treadle.nn import catalog
from treadle.tasks.segment.classes import never_predicted
from treadle.tasks.segment.model import STRIDE, SegmenterSpec
from treadle.tasks.segment.pieces import working_scale
from treadle.tasks.segment.recipe import Inference

# The share of a tile, on each side, that only gives context to its middle.
MARGIN = 1 / 8
VALUES_PER_STRIP = 2**23

Region = tuple[slice, slice]


@dataclass(frozen=True)
class Predictor:
    spec: SegmenterSpec
    options: Inference
    device: torch.device

    def mask(self, model: nn.Module, image: Image.Image) -> Pixels:
        numbers = np.empty((image.height, image.width), np.uint8)
        for region, estimate in self.strips(model, image):
            numbers[region] = likeliest(estimate).cpu().numpy()
        return numbers

    def strips(self, model: nn.Module, image: Image.Image) -> Iterator[tuple[Region, Tensor]]:
        """Regions that cover the image once, each with its probabilities of shape (classes, rows, columns)."""
        base = working_scale(image.size, self.spec.base_size)
        longest = (min(self._fixed_size) if self._fixed_size else self.options.tile) / (base * max(self.options.scales))
        for (rows, seen_rows), (columns, seen_columns) in product(*(_spans(n, longest) for n in image.size[::-1])):
            seen = image.crop((seen_columns.start, seen_rows.start, seen_columns.stop, seen_rows.stop))
            estimates = [self._estimate(model, seen, base * scale) for scale in self.options.scales]
            step = max(1, VALUES_PER_STRIP // (len(columns) * len(self.spec.classes)))
            for strip in (rows[top : top + step] for top in range(0, len(rows), step)):
                y, x = self._places(strip, seen_rows), self._places(columns, seen_columns)
                grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)[None]
                mean = torch.cat([geometry.warp(estimate, grid) for estimate in estimates]).mean(0)
                yield (slice(strip.start, strip.stop), slice(columns.start, columns.stop)), mean

    def _places(self, part: range, whole: range) -> Tensor:
        """The centres of the part's pixels, where the whole runs from -1 to 1."""
        pixels = torch.arange(part.start - whole.start, part.stop - whole.start, device=self.device)
        return (2 * pixels + 1) / len(whole) - 1

    @property
    def _fixed_size(self) -> Size | None:
        return self.spec.preprocessing.size if catalog.describe(self.spec.backbone).fixed_input_size else None

    def _estimate(self, model: nn.Module, image: Image.Image, scale: float) -> Tensor:
        width, height = (max(1, round(side * scale)) for side in image.size)
        pixels = np.array(image.resize((width, height), Image.Resampling.BILINEAR))
        inputs = as_floats(torch.from_numpy(pixels)[None].to(self.device))
        if self.options.flip:
            inputs = torch.cat([inputs, inputs.flip(3)])
        padded = self._fixed_size or [math.ceil(side / STRIDE) * STRIDE for side in (width, height)]
        inputs = F.pad(inputs, (0, padded[0] - width, 0, padded[1] - height), value=GREY)
        plain, *mirrored = probabilities(model, self.spec, inputs)[:, :, :height, :width].split(1)
        return (plain + mirrored[0].flip(3)) / 2 if mirrored else plain


def probabilities(model: nn.Module, spec: SegmenterSpec, images: Tensor) -> Tensor:
    logits = F.interpolate(model(images).float(), images.shape[2:], mode="bilinear").contiguous()
    if never := never_predicted(spec.legend):
        barred = [-math.inf if number in never else 0 for number in range(len(spec.classes))]
        logits = logits + logits.new_tensor(barred)[:, None, None]
    return logits.softmax(1)


def likeliest(estimate: Tensor) -> Tensor:
    return estimate.max(0).indices


def _spans(length: int, longest: float) -> list[tuple[range, range]]:
    """Parts that cover `length` once, each with the span around it, at most `longest`, that the network sees."""
    if length <= longest:
        return [(range(length), range(length))]
    seen = max(1, int(longest))
    parts = math.ceil(length / max(1, int(seen * (1 - 2 * MARGIN))))
    spans = []
    for start, stop in pairwise(length * index // parts for index in range(parts + 1)):
        first = min(max(0, (start + stop - seen) // 2), length - seen)
        spans.append((range(start, stop), range(first, first + seen)))
    return spans

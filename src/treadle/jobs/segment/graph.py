"""A segmenter's computation, in the form in which ONNX Runtime is quickest."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true

from treadle.data.arrays import GREY
from treadle.data.sources.images import Size
from treadle.engine.workarounds import Replacing
from treadle.jobs.segment.model import fixed_size, logits_of
from treadle.jobs.segment.spec import STRIDE, SegmenterSpec

FACTORS = (1, 2, 4, 8, 16, 32)


def exported_size(spec: SegmenterSpec) -> Size | None:
    """Give the one size that the graph takes, if any. ONNX cannot pool inputs of varying size into PSPNet's bins."""
    return spec.preprocessing.size if spec.network == "pspnet" else fixed_size(spec)


def exported_probabilities(model: nn.Module, spec: SegmenterSpec, images: Tensor) -> Tensor:
    """The softmax is spelt out, because ONNX Runtime's own, across channels, takes longer than a small network."""
    height, width = images.shape[2:]
    with Replacing({F.interpolate: _by_factor}):
        logits = logits_of(model, spec, images if exported_size(spec) else _padded(images))[:, :, :height, :width]
    weights = (logits - logits.amax(1, keepdim=True)).exp()
    return weights / weights.sum(1, keepdim=True)


def _padded(images: Tensor) -> Tensor:
    """To sides that the exporter can see to be multiples of `STRIDE`."""
    rows, columns = ((side + STRIDE - 1) // STRIDE * STRIDE for side in images.shape[2:])
    return F.pad(images, (0, columns - images.shape[3], 0, rows - images.shape[2]), value=GREY)


def _by_factor(maps: Tensor, *args: Any, **options: Any) -> Tensor:
    """Enlarges by a factor in place of to a size, where that is the same for every input.

    A graph would read the size from some layer's output, which then cannot be fused with the next or stay in int8.
    """
    if isinstance(size := options.get("size"), tuple | list):
        sides = list(zip(size, maps.shape[2:], strict=True))
        for factor in FACTORS:
            if all(statically_known_true(wanted == factor * side) for wanted, side in sides):
                options |= {"size": None, "scale_factor": float(factor)}
                break
    return F.interpolate(maps, *args, **options)

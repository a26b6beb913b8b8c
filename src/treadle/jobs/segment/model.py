"""The segmentation networks, and the form in which they are exported."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from segmentation_models_pytorch.decoders.deeplabv3.decoder import DeepLabV3Decoder, DeepLabV3PlusDecoder
from segmentation_models_pytorch.decoders.fpn.decoder import FPNDecoder
from segmentation_models_pytorch.decoders.pspnet.decoder import PSPDecoder
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true

from treadle.config.recipe import JOINED
from treadle.data.arrays import GREY
from treadle.data.sources.images import Size
from treadle.engine.devices import in_fastest_layout
from treadle.engine.workarounds import Replacing
from treadle.jobs.segment.classes import never_predicted
from treadle.jobs.segment.spec import STRIDE, SegmenterSpec
from treadle.nn import catalog
from treadle.nn.backbone import MapBackbone
from treadle.nn.layers import AdaptiveAvgPool2d, convolution
from treadle.nn.network import Network

WIDTH, FINE_WIDTH = 128, 32

FACTORS = (1, 2, 4, 8, 16, 32)


class LightDecoder(nn.Module):
    """From a map at stride 16 to one at stride 4. A shallow stem on the picture itself supplies the edges."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.coarse = nn.Sequential(nn.Dropout(0.1), convolution(channels, WIDTH, kernel=1), convolution(WIDTH, WIDTH))
        self.enlarge = nn.Sequential(nn.Conv2d(WIDTH, 4 * FINE_WIDTH, 1), nn.PixelShuffle(2))
        self.stem = nn.Sequential(
            convolution(3, FINE_WIDTH // 2, stride=2), convolution(FINE_WIDTH // 2, FINE_WIDTH, stride=2)
        )
        self.fine = convolution(2 * FINE_WIDTH, FINE_WIDTH)

    def forward(self, normalised: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the coarse map and the fine one."""
        coarse, edges = self.coarse(in_fastest_layout(features)), self.stem(normalised)
        enlarged = F.interpolate(self.enlarge(coarse), edges.shape[2:], mode="bilinear").to(edges.dtype)
        return coarse, self.fine(torch.cat([enlarged, edges], 1))


class Segmenter(Network):
    """From RGB between 0 and 1 to class logits at a lower resolution; in training, the auxiliary head's too."""

    backbone: MapBackbone

    def backbone_features(self, inputs: Tensor) -> Tensor:
        return self.backbone.tokens(inputs)


class LightSegmenter(Segmenter):
    """Logits from the coarse map, which the fine one corrects."""

    class_weights = ("head.", "fine_head.")

    def __init__(self, spec: SegmenterSpec, pretrained: bool) -> None:
        super().__init__()
        self.backbone = catalog.map_backbone(spec, pretrained, (16,), is_deep=spec.network == JOINED)
        self.decoder = LightDecoder(self.backbone.channels[0])
        self.head, self.fine_head = (nn.Conv2d(width, len(spec.classes), 1) for width in (WIDTH, FINE_WIDTH))

    def forward(self, images: Tensor, features: Tensor | None = None) -> Tensor:
        coarse, fine = self.decoder(self.backbone.normalise(images), *self.backbone.encode(images, tokens=features))
        return self.fine_head(fine) + F.interpolate(self.head(coarse), fine.shape[2:], mode="bilinear")


class PyramidSegmenter(Segmenter):
    """One of the published decoders, on maps at every stride."""

    class_weights = ("head.", "auxiliary.1.")

    def __init__(self, spec: SegmenterSpec, pretrained: bool) -> None:
        super().__init__()
        self.backbone = catalog.map_backbone(spec, pretrained, (2, 4, 8, 16, 32), spec.output_stride)
        channels, classes = self.backbone.channels, len(spec.classes)
        # A backbone without a stage at stride 2 gets the image there, for U-Net's finest skip connection.
        self._lacks_stem = 2 not in self.backbone.strides
        self.decoder, width = _decoder(spec, [3, *[3] * self._lacks_stem, *channels])
        self.head = nn.Conv2d(width, classes, 1)
        self.auxiliary = (
            nn.Sequential(convolution(channels[-2], 64), nn.Conv2d(64, classes, 1)) if spec.auxiliary else None
        )

    def forward(self, images: Tensor, features: Tensor | None = None) -> Any:
        maps = self.backbone.encode(images, tokens=features)
        if self._lacks_stem:
            maps = [F.avg_pool2d(self.backbone.normalise(images), 2).to(maps[0].dtype), *maps]
        logits = self.head(self.decoder([images, *maps]))
        return (logits, self.auxiliary(maps[-2])) if self.training and self.auxiliary else logits


def _decoder(spec: SegmenterSpec, channels: list[int]) -> tuple[nn.Module, int]:
    """Build the decoder, and the width of its output. Widths follow the backbone's, so a small one stays fast."""
    width = 256 if channels[-1] > 512 else 128
    rates = [rate * 16 // spec.output_stride for rate in (6, 12, 18)]
    match spec.network:
        case "unet":
            # It ends at stride 2: a block at full resolution is slow and has no skip connection to draw on.
            widths = [width, width // 2, width // 2, width // 4]
            return UnetDecoder(channels, widths, n_blocks=4), widths[-1]
        case "fpn":
            return FPNDecoder(channels, pyramid_channels=width, segmentation_channels=width // 2), width // 2
        case "pspnet":
            decoder = PSPDecoder(channels, out_channels=2 * width)
            for block in decoder.psp.blocks:
                block.pool[0] = AdaptiveAvgPool2d(block.pool_size)
            return decoder, 2 * width
        case "deeplabv3":
            return DeepLabV3Decoder(channels[-1], width, rates, aspp_separable=False, aspp_dropout=0.1), width
        case _:
            stride: Any = spec.output_stride
            return DeepLabV3PlusDecoder(channels, 5, width, rates, stride, aspp_separable=True, aspp_dropout=0.1), width


def fixed_size(spec: SegmenterSpec) -> Size | None:
    """Give the one size of input that the backbone takes, if it does not take any."""
    return spec.preprocessing.size if catalog.maps_need_one_size(catalog.model_of(spec)) else None


def logits_of(model: nn.Module, spec: SegmenterSpec, images: Tensor) -> Tensor:
    """Give the logits at the input's size. A class that is listed and yet ignored cannot win."""
    logits = F.interpolate(model(images).float(), images.shape[2:], mode="bilinear").contiguous()
    if never := never_predicted(spec.legend):
        barred = [-math.inf if number in never else 0 for number in range(len(spec.classes))]
        logits = logits + logits.new_tensor(barred)[:, None, None]
    return logits


def exported_size(spec: SegmenterSpec) -> Size | None:
    """Give the one size that the graph takes, if any. ONNX cannot pool inputs of varying size into PSPNet's bins."""
    return spec.preprocessing.size if spec.network == "pspnet" else fixed_size(spec)


def exported_probabilities(model: nn.Module, spec: SegmenterSpec, images: Tensor) -> Tensor:
    """Compute probabilities for export.

    The softmax is spelt out, because ONNX Runtime's own, across channels, takes longer than a small network.
    """
    height, width = images.shape[2:]
    with Replacing({F.interpolate: _by_factor}):
        logits = logits_of(model, spec, images if exported_size(spec) else _pad(images))[:, :, :height, :width]
    weights = (logits - logits.amax(1, keepdim=True)).exp()
    return weights / weights.sum(1, keepdim=True)


def _pad(images: Tensor) -> Tensor:
    """Pad images to sides that the exporter can see to be multiples of `STRIDE`."""
    rows, columns = ((side + STRIDE - 1) // STRIDE * STRIDE for side in images.shape[2:])
    return F.pad(images, (0, columns - images.shape[3], 0, rows - images.shape[2]), value=GREY)


def _by_factor(maps: Tensor, *args: Any, **options: Any) -> Tensor:
    """Interpolate by a factor where possible.

    Enlarges by a factor in place of to a size, where that is the same for every input. A graph would read the size from
    some layer's output, which then cannot be fused with the next or stay in int8.
    """
    if isinstance(size := options.get("size"), tuple | list):
        sides = list(zip(size, maps.shape[2:], strict=True))
        for factor in FACTORS:
            if all(statically_known_true(wanted == factor * side) for wanted, side in sides):
                options |= {"size": None, "scale_factor": float(factor)}
                break
    return F.interpolate(maps, *args, **options)

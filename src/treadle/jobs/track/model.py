"""SiamRPN and its losses: one backbone for the template and the search crop, and a head on how alike they are."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treadle.engine.batch_loader import Batch
from treadle.engine.devices import at_least_fp32, in_fastest_layout
from treadle.engine.objective import Forward, Objective
from treadle.jobkit.spec import Spec
from treadle.nn import catalog
from treadle.nn.backbone import MapBackbone
from treadle.nn.layers import convolution, overlaps
from treadle.nn.network import Network

STRIDE = 8
RATIOS = (1 / 3, 1 / 2, 1, 2, 3)
LEVELS = (4, 8, 16)
WIDTH = 96

POSITIVE_OVERLAP, NEGATIVE_OVERLAP = 0.6, 0.3
MOST_POSITIVES, MOST_NEGATIVES = 16, 48


class TrackerSpec(Spec):
    """The search crop's side is 32 times `reach` less 1. The head looks `reach` cells either way from its centre."""

    frozen: bool

    @property
    def search_size(self) -> int:
        return self.preprocessing.size[0]

    @property
    def template_size(self) -> int:
        return self.search_size // 2

    @property
    def reach(self) -> int:
        return (self.search_size + 1) // 32

    @property
    def anchor_count(self) -> int:
        return len(RATIOS) * (2 * self.reach + 1) ** 2


class SiamRPN(Network):
    """Crops are RGB between 0 and 1. A box is a centre, from that of the search crop, and a size, in its pixels.

    The head sees only how alike each cell of the template is to the cell that it would cover, never the features
    themselves. So it cannot learn what its training objects look like, and follows other kinds as well.
    """

    anchors: Tensor
    offsets: Tensor
    covered: Tensor

    def __init__(self, spec: TrackerSpec, pretrained: bool) -> None:
        super().__init__()
        reach = spec.reach
        self.spec, self._radius = spec, 5 * reach // 8
        self.backbone: MapBackbone = catalog.map_backbone(spec, pretrained, LEVELS)
        if spec.frozen:
            self.backbone.freeze()
        self._channels = self.backbone.channels
        # Centred features make cosines that tell more apart than those of features that are all positive.
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for channels in self._channels)
        cells = (2 * self._radius + 1) ** 2
        self.tower = nn.Sequential(
            convolution(len(LEVELS) * (cells + 1) + 2, WIDTH, kernel=1),
            *(convolution(WIDTH, WIDTH) for _ in range(3)),
        )
        self.head = nn.Conv2d(WIDTH, 5 * len(RATIOS), 1)
        nn.init.zeros_(self.head.weight)

        places, offsets = _grid(reach), _grid(self._radius)
        x, y = (2 * reach + offsets[:, None] + places).unbind(2)
        buffers = {"anchors": anchors_of(spec), "offsets": STRIDE * offsets.float(), "covered": y * (4 * reach - 1) + x}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, templates: Tensor, shapes: Tensor, searches: Tensor) -> tuple[Tensor, Tensor]:
        return self.propose(self.kernels(templates), shapes, searches)

    def kernels(self, templates: Tensor) -> Tensor:
        """Compute the features of each template's central cells, of shape (batch, cells, channels)."""
        middle = slice(self.spec.reach - self._radius, self.spec.reach + self._radius + 1)
        return (
            torch.cat([maps[:, :, middle, middle] for maps in self._features(templates)], 1).flatten(2).transpose(1, 2)
        )

    def propose(self, kernels: Tensor, shapes: Tensor, searches: Tensor) -> tuple[Tensor, Tensor]:
        """Compute each anchor's logit, and the shift of its box. `shapes` is each target's size in its template."""
        side = 2 * self.spec.reach + 1
        on_target = ((shapes[:, None] / 2 - self.offsets.abs()) / STRIDE + 0.5).clamp(0, 1)
        weights = on_target[..., :1] * on_target[..., 1:]
        evidence = [(shapes / (STRIDE * self.spec.reach)).log()[..., None].expand(-1, -1, side * side)]
        for kernel, maps in zip(kernels.split(self._channels, 2), self._features(searches), strict=True):
            cosines = ((kernel * weights) @ maps.flatten(2)).gather(2, self.covered.expand(kernel.shape[0], -1, -1))
            evidence += [cosines, 4 * cosines.sum(1, keepdim=True) / weights.sum(1, keepdim=True)]
        stacked = in_fastest_layout(torch.cat(evidence, 1).unflatten(2, (side, side)))
        outputs = at_least_fp32(self.head(self.tower(stacked))).reshape(-1, 5, self.spec.anchor_count).transpose(1, 2)
        # Sizes start from the template's, so a head that has learnt nothing keeps the target's shape.
        growth = outputs[..., 3:] + (shapes[:, None] / self.anchors[:, 2:]).log()
        return outputs[..., 0], torch.cat([outputs[..., 1:3], growth], 2)

    def search(self, kernels: Tensor, shapes: Tensor, searches: Tensor) -> tuple[Tensor, Tensor]:
        """Give each anchor's score and box."""
        logits, shifts = self.propose(kernels, shapes, searches)
        return logits.sigmoid(), self.boxes(shifts)

    def boxes(self, shifts: Tensor) -> Tensor:
        centres, sides = self.anchors.split(2, 1)
        return torch.cat([centres + shifts[..., :2] * sides, shifts[..., 2:].exp() * sides], -1)

    def _features(self, crops: Tensor) -> Iterator[Tensor]:
        """Compute each level's features at stride 8, of unit length. Cell n is centred on pixel 8n."""
        side = crops.shape[2] // STRIDE
        levels = self.backbone.encode(crops)
        for stride, norm, maps in zip(LEVELS, self.norms, levels, strict=True):
            if stride < STRIDE:
                maps = F.avg_pool2d(maps, 3, 2, 1)
            elif stride > STRIDE:
                maps = F.interpolate(maps, (side, side), mode="bilinear", align_corners=True)
            yield F.normalize(norm(maps[:, :, :side, :side]))


def anchors_of(spec: TrackerSpec) -> Tensor:
    """Make a box for each ratio and each cell in turn, as large as a usual target: 64 pixels in a crop of 255."""
    sides = STRIDE * spec.reach * torch.tensor(RATIOS)[:, None] ** torch.tensor([-0.5, 0.5])
    return torch.cat(torch.broadcast_tensors(STRIDE * _grid(spec.reach).float(), sides[:, None]), 2).flatten(0, 1)


def shifts_to(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Return what takes each anchor to each sample's box."""
    centres, sides = anchors.split(2, 1)
    return torch.cat([(boxes[:, None, :2] - centres) / sides, (boxes[:, None, 2:] / sides).log()], -1)


def _grid(reach: int) -> Tensor:
    """Return the x and y of each cell of a square around 0, row by row."""
    steps = torch.arange(-reach, reach + 1)
    return torch.cartesian_prod(steps, steps).flip(1)


@dataclass(frozen=True)
class ProposalLosses(Objective):
    """Cross-entropy, in which positive and negative anchors weigh the same, and L1 on the positives' boxes."""

    anchors: Tensor
    box_weight: float

    def prepare(self, batch: Batch) -> Batch:
        positive, negative = anchor_targets(self.anchors, batch["boxes"], batch["present"].bool(), batch["lots"])
        return batch | {"positive": positive, "negative": negative}

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        positive = batch["positive"]
        return {"positive": positive.sum(), "negative": batch["negative"].sum(), "targets": positive.any(1).sum()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        counts = {name: count.clamp(min=1) for name, count in counts.items()}
        logits, shifts = model(batch["templates"], batch["shapes"], batch["searches"])
        positive, negative = batch["positive"], batch["negative"]
        missed, false = (F.softplus(-logits) * positive).sum(), (F.softplus(logits) * negative).sum()
        score_loss = (missed / counts["positive"] + false / counts["negative"]) / 2
        errors = (shifts - shifts_to(batch["boxes"], self.anchors)).abs().sum(2) * positive
        box_loss = (errors.sum(1) / positive.sum(1).clamp(min=1)).sum() / counts["targets"]
        return {"loss": score_loss + self.box_weight * box_loss, "score_loss": score_loss, "box_loss": box_loss}


def anchor_targets(anchors: Tensor, boxes: Tensor, present: Tensor, lots: Tensor) -> tuple[Tensor, Tensor]:
    """Mark which anchors count as positive and as negative. Where there are too many, those with the highest `lots` do.

    The best anchor is positive whatever its overlap, or a target longer than all of them would never be learnt.
    """
    iou = overlaps(corners(anchors), corners(boxes)[:, None])[0] * present[:, None]
    positive = ((iou > POSITIVE_OVERLAP) | (iou == iou.amax(1, keepdim=True))) & present[:, None]
    return _drawn(positive, lots, MOST_POSITIVES), _drawn((iou < NEGATIVE_OVERLAP) & ~positive, lots, MOST_NEGATIVES)


def corners(boxes: Tensor) -> Tensor:
    centres, sides = boxes.split(2, -1)
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)


def _drawn(eligible: Tensor, lots: Tensor, most: int) -> Tensor:
    return torch.zeros_like(eligible).scatter(1, (lots + 2 * eligible).topk(most).indices, True) & eligible

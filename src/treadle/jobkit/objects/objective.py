"""The detectors' losses, and which cell answers for which object."""

from abc import abstractmethod
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.engine.batch_loader import Batch
from treadle.engine.objective import Forward, Objective
from treadle.jobkit.objects.model import Level, Proposals
from treadle.nn.layers import TINY, overlaps

WINDOW = 5
CELLS_PER_OBJECT = 10
SCORE_POWER, OVERLAP_POWER = 0.5, 6

BOX_WEIGHT = 2.0
# About the summed quality of one object's cells in a trained model, which keeps the loss near 1.
QUALITY_PER_OBJECT = 4


class Assignment(NamedTuple):
    """For each cell, the number of its object and the score that it should give; 0 where it has none."""

    objects: Tensor
    quality: Tensor


class Shapes(Protocol):
    """A batch's true objects, in the form that a network proposes them in."""

    def overlaps(self, proposed: Tensor) -> Tensor:
        """Compute the IoU of each object with some proposals, of shape (batch, objects, proposals, ...)."""

    def losses(self, proposed: Tensor, objects: Tensor) -> Tensor:
        """Compute the loss of each cell's proposal, given the number of its object."""


class Boxed(NamedTuple):
    boxes: Tensor

    def overlaps(self, proposed: Tensor) -> Tensor:
        return overlaps(proposed, self.boxes[:, :, None])[0]

    def losses(self, proposed: Tensor, objects: Tensor) -> Tensor:
        return 1 - overlaps(proposed, self.boxes.gather(1, objects[..., None].expand(-1, -1, 4)))[1]


@torch.no_grad()
def assign(
    proposals: Proposals, boxes: Tensor, labels: Tensor, real: Tensor, shapes: Shapes | None = None
) -> Assignment:
    """Give each object the nearby cells whose proposals are already best in class and overlap.

    Only a window of cells around its centre is compared, so the cost does not grow with the image. `boxes` has shape
    (batch, objects, 4), and `real` is false for those that only pad it.
    """
    cells, eligible = _nearby_cells(boxes, proposals.levels)
    image = torch.arange(len(boxes), device=boxes.device)[:, None, None]
    shapes = shapes or Boxed(boxes)
    iou = shapes.overlaps(proposals.boxes[image, cells])
    score = proposals.logits[image, cells, labels[:, :, None]].sigmoid()
    # In logarithms, because the sixth power of a tiny object's first overlaps underflows.
    fit = SCORE_POWER * score.clamp(min=TINY).log() + OVERLAP_POWER * iou.clamp(min=TINY).log()
    fit, chosen = fit.masked_fill(~(eligible & real[:, :, None]), -torch.inf).topk(CELLS_PER_OBJECT)
    cells, iou, wanted = cells.gather(2, chosen), iou.gather(2, chosen), fit > -torch.inf

    # A cell that several objects want goes to the one it overlaps most, except that an object's first choice
    # outranks others' later ones, so that a small object on a large one keeps a cell.
    first_choice = torch.arange(CELLS_PER_OBJECT, device=boxes.device) == 0
    claim = torch.where(wanted, iou + first_choice, -1)
    numbers = torch.arange(boxes.shape[1], device=boxes.device)[:, None].expand_as(cells)
    count = proposals.boxes.shape[1]
    strongest = wanted & (claim == _most_per_cell(claim, cells, count)[image, cells])
    objects = _most_per_cell((numbers * strongest).float(), cells, count).long()  # MPS cannot reduce integers.
    won = strongest & (objects[image, cells] == numbers)

    # An object's best cell should score its best overlap, and the others less in proportion to their fit.
    fit = fit.masked_fill(~won, -torch.inf)
    relative = torch.where(won, (fit - fit.amax(2, keepdim=True)).exp(), 0)
    return Assignment(objects, _most_per_cell(relative * (iou * won).amax(2, keepdim=True), cells, count))


def _most_per_cell(values: Tensor, cells: Tensor, count: int) -> Tensor:
    return values.new_zeros(len(values), count).scatter_reduce(1, cells.flatten(1), values.flatten(1), "amax")


def _nearby_cells(boxes: Tensor, levels: list[Level]) -> tuple[Tensor, Tensor]:
    """Find each object's window of cells on every level, and which of them may answer for it.

    A cell may if its centre is in the box. So may the cell that holds the box's centre, however small the box.
    """
    offsets = torch.arange(WINDOW, device=boxes.device) - WINDOW // 2

    def along(low: Tensor, high: Tensor, stride: int, length: int) -> tuple[Tensor, Tensor]:
        index = ((low + high) / (2 * stride)).long().clamp(0, length - 1)[..., None] + offsets
        centre = (index + 0.5) * stride
        inside = (centre > low[..., None]) & (centre < high[..., None]) & (index >= 0) & (index < length)
        return index.clamp(0, length - 1), inside | (offsets == 0)

    cells, eligible, first = [], [], 0
    for level in levels:
        x, x_allowed = along(boxes[..., 0], boxes[..., 2], level.stride, level.columns)
        y, y_allowed = along(boxes[..., 1], boxes[..., 3], level.stride, level.rows)
        cells.append((first + y[..., :, None] * level.columns + x[..., None, :]).flatten(2))
        eligible.append((y_allowed[..., :, None] & x_allowed[..., None, :]).flatten(2))
        first += level.rows * level.columns
    return torch.cat(cells, 2), torch.cat(eligible, 2)


class OneStageLosses(Objective):
    """A quality focal loss on the scores, and a generalised IoU loss on the boxes of the cells with an object."""

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        return {"objects": (batch["labels"] >= 0).sum()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.of_proposals(model(batch["images"]), batch, counts)

    def shapes(self, batch: Batch, boxes: Tensor) -> Shapes:
        return Boxed(boxes)

    def of_proposals(self, proposals: Proposals, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, boxes, labels = proposals.logits, batch["boxes"].to(proposals.boxes), batch["labels"]
        shapes = self.shapes(batch, boxes)
        objects, quality = assign(proposals, boxes, labels.clamp(min=0), labels >= 0, shapes)

        classes = torch.arange(logits.shape[2], device=logits.device)
        wanted = (labels.gather(1, objects)[..., None] == classes) * quality[..., None]
        surprise = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        score_losses = surprise * (wanted - logits.sigmoid()).square()
        if "crowd_boxes" in batch:
            score_losses = score_losses * ((wanted > 0) | ~_in_crowd(proposals.centres, classes, batch))
        box_losses = shapes.losses(proposals.boxes, objects)

        total = QUALITY_PER_OBJECT * counts["objects"].clamp(min=1)
        score_loss, box_loss = score_losses.sum() / total, (box_losses * quality).sum() / total
        return {"loss": score_loss + BOX_WEIGHT * box_loss, "score_loss": score_loss, "box_loss": box_loss}


class RegionLosses(OneStageLosses):
    """The detector's losses, and one called `name` on the maps that a `RegionHead` draws of the batch's windows."""

    name: str

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        return super().counts(batch) | {"windows": batch["weights"].sum()}

    def __call__(self, model: Forward, batch: Batch, counts: dict[str, Tensor]) -> dict[str, Tensor]:
        proposals, logits = model(batch["images"], batch["windows"])
        losses = self.of_proposals(proposals, batch, counts)
        detail_loss = (self.per_window(logits, batch) * batch["weights"]).sum() / counts["windows"].clamp(min=1)
        return losses | {"loss": losses["loss"] + detail_loss, self.name: detail_loss}

    @abstractmethod
    def per_window(self, logits: Tensor, batch: Batch) -> Tensor:
        """Map from logits of shape (batch, windows, outputs, side, side) to losses of shape (batch, windows)."""


def _in_crowd(centres: Tensor, classes: Tensor, batch: Batch) -> Tensor:
    """Return whether each cell lies in a crowd of each class, where finding one is neither right nor wrong."""
    low, high = batch["crowd_boxes"][:, None].split(2, -1)
    inside = ((centres[:, None] > low) & (centres[:, None] < high)).all(-1)
    return inside.float() @ (batch["crowd_labels"][..., None] == classes).float() > 0
